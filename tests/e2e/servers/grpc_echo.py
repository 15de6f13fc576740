"""A gRPC server that answers each message of a stream in capitals: `grpc_echo.py ADDRESS:PORT CERTIFICATE KEY`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def main(address, certificate, key):
    shout = grpc.stream_stream_rpc_method_handler(lambda messages, _: (message.upper() for message in messages))
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("lab.Echo", {"Shout": shout})])
    credentials = grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(certificate).read_bytes())])
    server.add_secure_port(address, credentials)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
