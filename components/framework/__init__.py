"""Code shared by the components: config, state, planning and resource declaration.

Every program imports this package before most of its modules, so the garbage collector is tuned here.
"""

import atexit
import gc

from tenantry.namespace_packages import freeze_namespace_paths

freeze_namespace_paths()

# Neither modules nor parsed objects are garbage, and the collector would traverse millions of them.
gc.set_threshold(3_000_000)
atexit.register(gc.freeze)
