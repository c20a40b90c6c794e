"""From a camera frame to boxes with their raw uncertainties."""
