import sys

from ._surfaces.cli import main

sys.exit(main())
