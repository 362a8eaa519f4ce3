"""Streaming servers for tests. Each listens on the loopback address, in a daemon thread."""

import http.server
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av
from media_fixtures import SAMPLE_RATE

_RTP_PAYLOAD_TYPE = 96
_RTP_PACKET_SAMPLES = 320
_SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
    f"m=audio 0 RTP/AVP {_RTP_PAYLOAD_TYPE}\r\n"
    f"a=rtpmap:{_RTP_PAYLOAD_TYPE} L16/{SAMPLE_RATE}/1\r\na=control:audio\r\n"
)


@contextmanager
def run_server(handler, tls_context=None):
    """Serve connections with a socketserver `handler` class, and yield the port."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def create_http_handler(blocks, headers, interval=0.0):
    """Return a handler that sends the body `blocks`, one every `interval` seconds."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            start_time = time.monotonic()
            for index, block in enumerate(blocks):
                time.sleep(max(start_time + index * interval - time.monotonic(), 0))
                self.wfile.write(block)

        def log_message(self, *_):
            pass

    return Handler


def create_rtsp_handler(samples):
    """Return an RTSP handler that acts as if behind a firewall: it accepts UDP, but sends none."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            transport = ""
            while request := "".join(iter(self.read_header_line, "")):
                method = request.split()[0]
                headers = dict(re.findall(r"(\w+): (.*)\r", request))
                transport = headers.get("Transport", transport)
                body = _SDP if method == "DESCRIBE" else ""
                self.wfile.write(
                    f"RTSP/1.0 200 OK\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n"
                    f"Transport: {transport};server_port={self.server.server_address[1]}\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if method == "PLAY" and "TCP" in transport:
                    self.send_interleaved_packets()
                    return

        def read_header_line(self):
            line = self.rfile.readline().decode()
            return line if line.strip() else ""

        def send_interleaved_packets(self):
            pcm = (samples * 32767).astype(">i2")
            for index, offset in enumerate(range(0, len(pcm), _RTP_PACKET_SAMPLES)):
                header = struct.pack(">BBHII", 0x80, _RTP_PAYLOAD_TYPE, index, offset, 1)
                packet = header + pcm[offset : offset + _RTP_PACKET_SAMPLES].tobytes()
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            # Closing with the client's RTCP reports unread would reset the connection.
            self.connection.shutdown(socket.SHUT_WR)
            with suppress(OSError):
                self.rfile.read()

    return Handler


def start_rtmp_server(path):
    """Serve the file at `path` to one client with FFmpeg's RTMP server, and return the URL."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        url = f"rtmp://127.0.0.1:{placeholder.getsockname()[1]}/live/key"

    def serve():
        with (
            av.open(path) as source,
            av.open(url, "w", "flv", container_options={"listen": "1", "timeout": "30"}) as output,
        ):
            streams = {stream: output.add_stream_from_template(stream) for stream in source.streams}
            for packet in source.demux():
                if packet.size:
                    packet.stream = streams[packet.stream]
                    output.mux(packet)

    threading.Thread(target=serve, daemon=True).start()
    return url
