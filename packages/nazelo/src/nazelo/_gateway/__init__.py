"""The user-space side of proxy mode.

gateway       the face: what the jail needs, a thread that serves, the final counts
names, dns    a synthetic address for each name that has a route
engine        the event loop, its listeners and its end
opening       what a new connection turns out to be
relay         connections whose bytes are only counted; `datagrams` is the same for UDP
inspector     connections whose requests are judged; each is an `exchange`, read by `http` and placed by `sites`
broker, echo  secrets on their way out, and on their way back
dialler       from an allowed question to a connection, by way of `resolver` or `parent`
warden        asks the policy and charges bytes; `ledger` keeps the counts
link, tls     one connection, with back-pressure; `hello` reads the first TLS message
authority     the run's CA; `trust` makes programs believe it

Every run imports `gateway`, so it and what it imports stay light. `engine` and the rest load in the thread.
"""
