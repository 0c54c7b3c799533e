"""`python -m jmarl`"""

import sys

from jmarl.cli import main

sys.exit(main())
