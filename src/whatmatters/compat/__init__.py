"""What is behind the drop-ins for scikit-learn."""


def need(condition: object) -> None:
    """Leave the call to scikit-learn unless this holds."""
    if not condition:
        raise ValueError("This call is for scikit-learn.")
