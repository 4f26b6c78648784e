"""WebSocket close codes. Clients reconnect after any but 1008 and those from 4000 up."""

NORMAL = 1000
FLOODING = 1008
TOO_BIG = 1009
SERVER_ERROR = 1011
TRY_AGAIN = 1013
BAD_REQUEST = 4400
REFUSED = 4403
