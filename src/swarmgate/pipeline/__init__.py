"""The one path of every call, from any handler to any connector.

A handler in `server` turns a request into a `Call` (`call.py`) and passes it to `Pipeline.run` (`run.py`). The pipeline
finds the tool (`resolve.py`), checks the arguments, sends the call (`dispatch.py`), masks the result (`references.py`),
cuts it into pages (`pager.py`) and writes the record (`recorder.py`). Those steps always run.

Every other protection is a `Guard` (`guard.py`), whose hooks run between those steps. This package imports no guard:
`app.py` lists them, and `chain.py` picks out the hooks that apply to each tool.
"""
