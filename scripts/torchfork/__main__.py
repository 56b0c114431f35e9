import sys

from torchfork.cli import main

sys.exit(main())
