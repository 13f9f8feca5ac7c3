import sys

from hf_han.cli import main

sys.exit(main())
