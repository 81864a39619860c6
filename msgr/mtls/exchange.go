package mtls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	exporterLabel  = "EXPORTER-asyncmsgr"
	sessionKeySize = 32
	secretSize     = 40
)

// An exchange runs a TLS handshake one flight at a time. crypto/tls wants a conn
// that blocks, so it runs as a coroutine, which yields when it lacks input.
type exchange struct {
	tls    *tls.Conn
	pipe   pipe
	now    func() time.Time      // the configuration's clock
	chains [][]*x509.Certificate // if they were verified by URI
	resume func() (struct{}, bool)
	stop   func()
	done   bool
	err    error
}

func newExchange(peer msgr.AuthPeer, config *tls.Config) *exchange {
	e := &exchange{pipe: pipe{remote: net.TCPAddrFromAddrPort(peer.Addr)}}
	if e.now = config.Time; e.now == nil {
		e.now = time.Now
	}
	return e
}

func (e *exchange) start(ctx context.Context, conn *tls.Conn) {
	e.tls = conn
	e.resume, e.stop = iter.Pull(func(yield func(struct{}) bool) {
		e.pipe.yield = yield
		e.err = e.tls.HandshakeContext(ctx)
		e.done = true
	})
}

// step gives TLS the peer's flight, and returns ours.
func (e *exchange) step(flight []byte) ([]byte, error) {
	if e.done {
		return nil, fmt.Errorf("%w: the peer goes on after its end", ErrHandshake)
	}
	e.pipe.in, e.pipe.out = flight, nil
	e.resume()
	return e.pipe.out, classify(e.err)
}

func (e *exchange) result() (msgr.AuthResult, error) {
	if !e.done {
		return msgr.AuthResult{}, fmt.Errorf("%w: the peer ended it early", ErrHandshake)
	}
	state := e.tls.ConnectionState()
	if state.NegotiatedProtocol != protocol {
		return msgr.AuthResult{}, fmt.Errorf("%w: the peer's TLS is not for %s", ErrHandshake, protocol)
	}
	if e.chains != nil {
		state.VerifiedChains = e.chains
	}
	chains := chainsOf(&state)
	identity, err := identify(chains)
	if err != nil {
		return msgr.AuthResult{}, fmt.Errorf("%w: %w", ErrUntrusted, err)
	}
	keys, err := state.ExportKeyingMaterial(exporterLabel, nil, sessionKeySize+secretSize)
	if err != nil {
		return msgr.AuthResult{}, classify(err)
	}
	return msgr.AuthResult{
		Identity: identity, Proof: &proof{state}, Expires: expiry(chains, e.now()),
		SessionKey: keys[:sessionKeySize], Secret: keys[sessionKeySize:],
	}, nil
}

// Close ends the coroutine.
func (e *exchange) Close(error) { e.stop() }

func classify(err error) error {
	if err == nil || errors.Is(err, errOwnCertificate) {
		return err
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Errorf("%w: %w", ErrExpired, err)
	}
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w: %w%s", ErrUntrusted, err, advice(failed))
	}
	return fmt.Errorf("%w: %w", ErrHandshake, err)
}

// advice adds the likely cause to an error of crypto/x509's that leaves it out.
func advice(failed *tls.CertificateVerificationError) string {
	sent := failed.UnverifiedCertificates
	if _, ok := errors.AsType[x509.UnknownAuthorityError](failed); ok {
		return fmt.Sprintf("; its chain stops at the issuer %q: it lacks that intermediate, or we do not trust that authority", sent[len(sent)-1].Issuer)
	}
	if _, ok := errors.AsType[x509.HostnameError](failed); ok && len(sent[0].URIs) > 0 {
		return fmt.Sprintf("; it is for %q, which can be given as the server's name", sent[0].URIs[0])
	}
	return ""
}

type client struct{ *exchange }

func (c client) Step(_ context.Context, reply []byte) ([]byte, error) { return c.step(reply) }

// Finish has nothing left to read: in TLS 1.3 the client speaks last.
func (c client) Finish(context.Context, []byte, uint64, bool) (msgr.AuthResult, error) {
	return c.result()
}

type server struct{ *exchange }

func (s server) Step(_ context.Context, request []byte) ([]byte, *msgr.AuthResult, error) {
	reply, err := s.step(request)
	if err != nil || !s.done {
		return reply, nil, withErrno(err)
	}
	result, err := s.result()
	if err != nil {
		return nil, nil, withErrno(err)
	}
	return reply, &result, nil
}

// withErrno adds what the client is to be told, in place of a TLS alert.
func withErrno(err error) error {
	switch {
	case errors.Is(err, errOwnCertificate):
		// First, since the cause may wrap a number of its own, such as ENOENT.
		return fmt.Errorf("%w: %w", syscall.EIO, err)
	case errors.Is(err, ErrExpired):
		return fmt.Errorf("%w: %w", err, errno.KeyExpired)
	case errors.Is(err, ErrUntrusted):
		return fmt.Errorf("%w: %w", err, errno.KeyRejected)
	default:
		return err
	}
}

// A pipe is the net.Conn under the coroutine.
type pipe struct {
	in, out []byte
	yield   func(struct{}) bool
	remote  net.Addr
}

func (p *pipe) Read(b []byte) (int, error) {
	for len(p.in) == 0 {
		if !p.yield(struct{}{}) {
			return 0, io.ErrUnexpectedEOF
		}
	}
	n := copy(b, p.in)
	p.in = p.in[n:]
	return n, nil
}

func (p *pipe) Write(b []byte) (int, error) {
	p.out = append(p.out, b...)
	return len(b), nil
}

func (p *pipe) RemoteAddr() net.Addr           { return p.remote }
func (*pipe) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*pipe) Close() error                     { return nil }
func (*pipe) SetDeadline(time.Time) error      { return nil }
func (*pipe) SetReadDeadline(time.Time) error  { return nil }
func (*pipe) SetWriteDeadline(time.Time) error { return nil }
