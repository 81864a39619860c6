package grpcmsgr

import (
	"cmp"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A fallback carries a client's RPCs by grpc-go, while the messenger cannot reach its server.
type fallback struct {
	cc    grpc.ClientConnInterface
	guard *guard
	// tellsPeer says that cc is known to fill in grpc.Peer, as grpc-go does once a call has left.
	// Only then does an empty one prove that a call did not run.
	tellsPeer atomic.Bool
}

func newFallback(cc grpc.ClientConnInterface, guard *guard) *fallback {
	f := &fallback{cc: cc, guard: guard}
	_, isGRPC := cc.(*grpc.ClientConn)
	f.tellsPeer.Store(isGRPC)
	return f
}

// wake has grpc-go dial at once, since a server has been found at the address.
func (f *fallback) wake() {
	if cc, canWake := f.cc.(interface{ ResetConnectBackoff() }); canWake {
		cc.ResetConnectBackoff()
	}
}

// invoke makes one attempt at a unary call.
func (f *fallback) invoke(c *clientCall, request, response any) error {
	tellsPeer := f.tellsPeer.Load()
	pass, options, err := f.prepare(c, !tellsPeer && c.settings.waitForReady)
	if err != nil {
		return err
	}
	var header, trailer metadata.MD
	var server peer.Peer
	c.tellRequest(request, c.measure(request))
	err = f.cc.Invoke(c.ctx, c.method, request, response, append(options, grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server))...)
	switch {
	case server.Addr != nil:
		c.server = &server
		f.tellsPeer.Store(true)
	case err != nil && tellsPeer:
		return pass.explain(err)
	case err != nil:
		c.mayHaveRun = true
		c.client.dialler.noteRefusal(c.link, err) // The next call looks for the server afresh.
		return *cmp.Or(pass.refused.Load(), &err)
	}
	if err := f.noteDeparture(c, pass); err != nil {
		return err
	}
	if header != nil {
		_ = c.noteHeader(packMetadata(header, nil)) // It has come by HTTP/2.
	}
	if err == nil {
		c.report.received(response, c.measure(response))
	}
	return c.noteTrailer(packMetadata(nil, trailer), err)
}

// prepare returns an attempt's options. As a rule grpc-go must not wait for a server, since the
// next one may speak only our protocol.
func (f *fallback) prepare(c *clientCall, waitForReady bool) (*pass, []grpc.CallOption, error) {
	if f.guard.isBypassed.Load() {
		return nil, nil, f.guard.refuse(errBypassed)
	}
	options := append(slices.DeleteFunc(slices.Clone(c.options), isOutcomeOption), grpc.WaitForReady(waitForReady))
	pass := &pass{guard: f.guard, credentials: c.settings.credentials}
	if pass.isNeeded() {
		options = append(options, grpc.PerRPCCredentials(pass))
	}
	return pass, options, nil
}

// noteDeparture follows an attempt that has reached a server.
func (f *fallback) noteDeparture(c *clientCall, pass *pass) error {
	c.mayHaveRun = true
	c.link.hasServed.Store(true)
	return pass.confirm()
}

// measure returns the encoded size of a value that grpc-go carries, if a stats handler wants it.
func (c *clientCall) measure(v any) int {
	if c.report == nil {
		return 0
	}
	return c.settings.encoder.measure(v)
}

func (f *fallback) open(c *clientCall, desc *grpc.StreamDesc, opening *openingValue) (attempt, error) {
	pass, options, err := f.prepare(c, false)
	if err != nil {
		return nil, err
	}
	if opening != nil {
		options = append(options, grpc.ForceCodecV2(replayCodec{c.settings.encoder.codec, opening.encoded}))
	}
	// We count the responses ourselves. At one too many grpc-go would fail RecvMsg and leave the
	// stream open, so that Trailer would race with its reader.
	uncounted := *desc
	uncounted.ServerStreams = true
	stream, err := f.cc.NewStream(c.ctx, &uncounted, c.method, options...)
	if err != nil {
		return nil, pass.explain(err)
	}
	if err := f.noteDeparture(c, pass); err != nil {
		return nil, err
	}
	if opening != nil {
		if err := stream.SendMsg(opening.value); err != nil && !isEOF(err) {
			return nil, err
		}
		_ = stream.CloseSend()
	}
	return &fallbackStream{call: c, stream: stream}, nil
}

// explain says what to make of the error of an attempt that never left.
func (p *pass) explain(err error) error {
	if refused := p.refused.Load(); refused != nil {
		return *refused
	}
	if status.Code(err) == codes.Unavailable {
		return refusal{err}
	}
	return err
}

// A replayCodec sends a value as it was when SendMsg returned, whatever has become of it since.
type replayCodec struct {
	encoding.CodecV2
	encoded []byte
}

func (c replayCodec) Marshal(any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(c.encoded)}, nil
}

// A fallbackStream is an attempt that grpc-go carries.
type fallbackStream struct {
	call   *clientCall
	stream grpc.ClientStream
}

func (s *fallbackStream) send(v any) (int, error) { return s.call.measure(v), s.stream.SendMsg(v) }
func (s *fallbackStream) closeSend()              { _ = s.stream.CloseSend() }
func (s *fallbackStream) trailer() msgr.Metadata  { return packMetadata(nil, s.stream.Trailer()) }

func (s *fallbackStream) awaitHeader() (msgr.Metadata, error) {
	header, err := s.stream.Header()
	if header == nil && err == nil {
		err = s.stream.RecvMsg(nil) // The stream has ended, and this says how.
	}
	return packMetadata(header, nil), err
}

func (s *fallbackStream) receive(v any) (int, error) {
	if err := s.stream.RecvMsg(v); err != nil {
		return 0, err
	}
	return s.call.measure(v), nil
}

// close is the time to ask for the stream's context, since that ends grpc-go's own retries.
func (s *fallbackStream) close() { s.call.server, _ = peer.FromContext(s.stream.Context()) }
