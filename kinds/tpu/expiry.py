"""To be written."""


def release(clouds, holding):
    raise NotImplementedError
