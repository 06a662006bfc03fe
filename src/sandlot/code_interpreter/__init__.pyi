# Its subclasses differ from these only in a default.
from sandlot import *  # noqa: F403

DEFAULT_TEMPLATE: str
