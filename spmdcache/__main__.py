import sys

from spmdcache.cli import main

sys.exit(main())
