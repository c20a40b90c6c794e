"""The network, its training and its export. The only package that imports torch."""

import logging
import warnings

# effdet scripts its losses on import, and timm reports the classifier that a detector leaves out.
warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
