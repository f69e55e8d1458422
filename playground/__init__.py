"""The playground: mrpipe in a browser, as a folder of static files. See docs/playground.md.

build.py            makes the folder
content.py          reads the lessons from docs/, and the examples from examples/
page/               the page: main.js, with the editor, the saved work and the frames
sandbox/            where a student's code runs: a frame, its worker, and runner.py inside that
"""
