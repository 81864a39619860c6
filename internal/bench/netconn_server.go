package bench

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
)

// NewServer implements [System].
func (n NetConn) NewServer() (_ Server, err error) {
	s := new(netServer)
	if n.TLS {
		if s.tls, err = selfSigned(); err != nil {
			return nil, err
		}
	}
	if s.network, err = n.open(); err != nil {
		return nil, err
	}
	return s, nil
}

func selfSigned() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(maxDuration)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
	}, nil
}

type netServer struct {
	network network
	conns   group.Group
	tls     *tls.Config
}

func (s *netServer) Close() error { return errors.Join(s.conns.Close(), s.network.Close()) }

func (s *netServer) Listen(addr string) (netip.AddrPort, error) {
	listener, err := s.network.Listen(addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return s.conns.Accept(listener, func(conn net.Conn) {
		if s.tls != nil {
			conn = tls.Server(conn, s.tls)
		}
		_ = answerRequests(conn) // The client reports a conn that ends early.
	}), nil
}

// A flushingReader sends the replies so far before it waits for more requests.
type flushingReader struct {
	io.Reader
	replies *bufio.Writer
}

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.replies.Flush(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func answerRequests(conn net.Conn) error {
	w := bufio.NewWriter(conn)
	r := bufio.NewReaderSize(flushingReader{conn, w}, netBuffer)
	var responder Responder
	var large []byte
	for {
		b, err := r.Peek(frame.HeaderLen)
		if err != nil {
			return err
		}
		header, err := frame.ParseHeader(b)
		if err != nil {
			return err
		}
		_, _ = r.Discard(frame.HeaderLen)

		var payload []byte
		if header.Len <= netDirect {
			payload, err = r.Peek(header.Len) // It stays good until the next read.
			_, _ = r.Discard(len(payload))
		} else {
			large = slices.Grow(large[:0], header.Len)
			payload = large[:header.Len]
			_, err = io.ReadFull(r, payload)
		}
		if err != nil {
			return err
		}
		if err := header.Check(payload); err != nil {
			return err
		}
		reply := responder.Answer(Tag(header.Tag), payload)
		if _, err := w.Write(frame.AppendReply(w.AvailableBuffer(), uint64(reply))); err != nil {
			return err
		}
	}
}
