"""The record, leaving the machine.

A *sink* is a place that gets every record, in order and at least once. Its *cursor* is the last record that it took.
A *courier* carries one *batch* after another to one sink, while it holds that sink's *lease*. A *carrier* knows one
wire format. Every batch opens with the keys that signed it and closes with a checkpoint.
"""
