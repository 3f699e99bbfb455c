"""The name of the user who runs this process."""

import getpass


def get_user_name(default: str) -> str:
    """Return the login name, or `default`: a container's user need not have a name."""
    try:
        return getpass.getuser()
    except KeyError, OSError:
        return default
