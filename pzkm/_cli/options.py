"""What the commands' declarations share."""

from __future__ import annotations

import click

#: Tells shell completion to offer file names. The library checks the files, so that it words the errors.
PATH = click.Path(readable=False)

compress = click.option("--compress", is_flag=True, help="Compress a .pzkm file's weights, losslessly.")
external_data = click.option("--external-data", is_flag=True, help="Put an .onnx file's weights in DST.data.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
model = click.argument("model", type=PATH)
src = click.argument("src", type=PATH)
dst = click.argument("dst", type=PATH)
