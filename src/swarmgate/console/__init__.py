"""The web console at /console.

Each page is a template that shows the answer of one admin operation under `reports/`. `pages` lists the pages, `routes`
serves them, and `sessions` signs browsers in. The console has no powers of its own: a form changes things by posting to
an admin operation, and `static/console.js` then refreshes the page.
"""
