import logging
import sys


def warn(message):
    logging.getLogger("application").warning(message)


def telemetry_modules():
    return [name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))]
