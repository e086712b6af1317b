import sys
from pathlib import Path

import spmdcache

options = {"scalar": "double", "log": sys.stdout}


@spmdcache.cached
def kernel(degree):
    return Path("kernel.tmpl").read_text().format(degree=degree, **options)


kernel(2)
print(kernel.explain(2))
