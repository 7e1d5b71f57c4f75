#!/opt/bidsapp/bin/python -I
"""The image's ``bidsapp`` command. HOME may be read-only or absent, so caches are temporary."""

import os
import sys
from tempfile import TemporaryDirectory

from bidsapp.cli.main import main

if __name__ == "__main__":
    with TemporaryDirectory(prefix="bidsapp-cache-", ignore_cleanup_errors=True) as folder:
        for variable in ("MPLCONFIGDIR", "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR"):
            os.environ.setdefault(variable, folder)
        sys.exit(main())
