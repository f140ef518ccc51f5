"""A backend in another process: a built-in backend's worker, an isolated plug-in, or another machine.

On this side, `backend` and `workloads` stand in for it, `peer` makes calls, and `process` owns the streams. On the far
side, `server` takes the calls and `service` and `chains` do them. Another machine starts with `boot`.

A file backend is sent files, and no layers: `files` and `file_runs` are its near side, and `opened` is its far side.
That side, and all that it imports, keeps to Python 3.8 and numpy 1.19. There `stock` stands in for the rest of nnkit.
"""
