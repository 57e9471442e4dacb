import sys

from mmrs.cli import main

sys.exit(main())
