"""The built-in passes, one family a file. `pzkm.passes._catalog` names them."""
