from support.world_fixtures import world  # noqa: F401
