"""Calls ADDRESS in the clear, and then with the root, key and cert in DIRECTORY."""
import pathlib
import sys

import grpc

address, directory = sys.argv[1], pathlib.Path(sys.argv[2])
options = [("grpc.enable_http_proxy", 0)]
credentials = grpc.ssl_channel_credentials(*((directory / name).read_bytes() for name in ("root", "key", "cert")))

# Messages are given as protobuf's bytes, so that nothing needs generating.
SERVING = b"\x08\x01"
REQUEST, RESPONSE = b"\x1a\x04\x12\x02hi", b"\x0a\x04\x12\x02hi"

for channel in grpc.insecure_channel(address, options), grpc.secure_channel(address, credentials, options):
    with channel:
        health, call = channel.unary_unary("/grpc.health.v1.Health/Check").with_call(b"")
        echoes = list(channel.stream_stream("/grpc.testing.TestService/FullDuplexCall")(iter([REQUEST] * 3)))
        print(dict(call.trailing_metadata())["caller"], "serving" if health == SERVING else health, echoes.count(RESPONSE), "echoes")
