"""`python -m hotswap`, the same as the `hotswap` command."""

import sys

from hotswap.cli import main

sys.exit(main())
