"""Fast, reproducible ablations for reinforcement learning.

Importing this package registers its Gymnasium environments. The public names are listed in
`__init__.pyi`, and each is imported on first access.
"""

import lazy_loader

from qablate.envs.registration import register_environments

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_environments()
