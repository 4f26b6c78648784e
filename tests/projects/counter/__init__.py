"""An app for the gevent project, whose views use what would run an event loop beside them."""
