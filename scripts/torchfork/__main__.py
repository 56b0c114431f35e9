import sys

from torchfork.cli.main import main

sys.exit(main())
