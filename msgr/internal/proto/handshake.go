package proto

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// With the deadline, these bound what a peer can make us do and hold before it
// has a session.
const (
	maxHandshakeFrames = 48
	maxTranscript      = 160 << 10
)

// handshake is a link's state until it opens.
type handshake struct {
	deadline    Time
	frames      int
	bannerSize  int
	compression bool // both banners offer it

	// The bytes each way up to the end of authentication, which are signed.
	signed         bool
	sent, received []byte
	expected       [32]byte

	authStep *AuthStep // the driver has yet to answer it
	method   *Method
	tried    int // the dialler's index into the methods

	vetted bool // the peer, by the id that it has now
	// One of these may be waiting for that.
	proved *AuthAnswer
	again  wire.Control

	request *request // an accepted link's, until a session has taken it
}

func (h *handshake) recordSent(out *chunkpool.List, from int) {
	if h == nil || h.signed {
		return
	}
	var added chunkpool.List
	out.ShareTo(&added, from, out.Len()-from)
	for _, piece := range added.Pieces() {
		h.sent = append(h.sent, piece.Bytes()...)
	}
	added.Reset()
}

func (l *Link) stepHandshake(now Time) Step {
	h := l.shake
	switch {
	case l.phase == phaseFailed:
		return Failed
	case now >= l.renewal.lapse:
		l.Fail(now, errLapsed)
		return Failed
	case h.authStep != nil:
		return NeedAuth
	case h.request != nil:
		return NeedSession
	}
	in := l.dec.input.in
	frame, complete, err := l.decodeHandshake()
	if !h.signed {
		if h.received = append(h.received, in[:len(in)-len(l.dec.input.in)]...); len(h.received) > maxTranscript {
			err = wire.Malformed("the peer sent more than %d bytes before authenticating", maxTranscript)
		}
	}
	if err == nil && frame != nil {
		err = l.handleHandshake(now, frame)
	}
	switch {
	case err != nil:
		l.Fail(now, err)
		return Failed
	case !complete:
		return NeedInput
	case frame != nil && l.session != nil && l.phase >= phaseIdent && l.phase != phaseFailed:
		return Changed
	default:
		return carryOn
	}
}

// decodeHandshake reads the next frame, or the next part of the banner.
func (l *Link) decodeHandshake() (frame wire.Control, complete bool, err error) {
	if l.phase == phaseBanner {
		complete, err = l.readBanner()
		return nil, complete, err
	}
	if frame, l.shake.again = l.shake.again, nil; frame != nil {
		return frame, true, nil
	}
	if result, err := l.dec.next(); err != nil || result != decodedFrame {
		return nil, false, err
	}
	if l.shake.frames++; l.shake.frames > maxHandshakeFrames {
		return nil, false, wire.Malformed("the handshake has gone on for more than %d frames", maxHandshakeFrames)
	}
	// The frame may outlive the input, as an auth payload does.
	frame, err = wire.ParseControl(l.dec.preamble.Tag, slices.Clone(l.dec.control))
	return frame, true, err
}

func (l *Link) handleHandshake(now Time, frame wire.Control) error {
	switch {
	case l.phase == phaseHello:
		return l.handleHello(frame)
	case l.phase == phaseAuth && l.dialled:
		return l.handleAuthReply(frame)
	case l.phase == phaseAuth:
		return l.handleAuthRequest(frame)
	case l.phase == phaseSignature:
		return l.handleSignature(frame)
	case l.phase == phaseCompression:
		return l.handleCompression(frame)
	case l.dialled:
		return l.session.handleAnswer(now, l, frame)
	default:
		return l.handleRequest(frame)
	}
}

func (l *Link) unexpected(tag wire.Tag) error {
	return wire.Malformed("unexpected %v frame at the %v step", tag, l.phase)
}

func (l *Link) ownBanner() wire.Banner {
	banner := wire.Banner{Supported: wire.BannerRevision1, Required: wire.BannerRevision1}
	if len(l.config.Compressors) > 0 {
		banner.Supported |= wire.BannerCompression
	}
	return banner
}

func (l *Link) sendBanner() {
	l.enc.write(l.ownBanner().Append(nil))
	l.enc.end()
	l.shake.recordSent(&l.enc.out, 0)
}

func (l *Link) readBanner() (complete bool, err error) {
	h := l.shake
	if h.bannerSize == 0 {
		b, ok := l.dec.input.take(wire.BannerStartSize)
		if !ok {
			return false, nil
		}
		if h.bannerSize, err = wire.ParseBannerStart(b); err == wire.ErrMsgr1 || err == wire.ErrRDMAPeer { //nolint:errorlint // They come unwrapped.
			err = fmt.Errorf("%w: %w", ErrIncompatible, err)
		}
		return true, err
	}
	b, ok := l.dec.input.take(h.bannerSize)
	if !ok {
		return false, nil
	}
	// No checksum covers a banner, so a mismatch may be damage, and is not
	// reported as a permanent one.
	own, peer := l.ownBanner(), wire.ParseBanner(b)
	if own.Required&^peer.Supported != 0 {
		return true, wire.Malformed("the peer speaks msgr2.0, and this end needs msgr2.1, which came in Ceph 15.2.5")
	}
	if missing := peer.Required &^ own.Supported; missing != 0 {
		return true, wire.Malformed("the peer's banner requires the unknown features %#x", uint64(missing))
	}
	h.compression = own.Supported&peer.Supported&wire.BannerCompression != 0
	l.phase = phaseHello
	l.sendHello()
	return true, nil
}

func (l *Link) sendHello() {
	c := l.config
	hello := &wire.Hello{Type: c.Type, Peer: wire.Addr{Type: wire.AddrMsgr2, Endpoint: l.ends.Remote}}
	if !c.AsCeph {
		hello.Offer = new(c.offer())
		if l.dialled {
			hello.Offer.Route, hello.Offer.Target = l.session.id.route, l.session.id.target
		}
	}
	l.send(hello)
}

func (l *Link) handleHello(frame wire.Control) error {
	hello, ok := frame.(*wire.Hello)
	if !ok {
		return l.unexpected(wire.TagOf(frame))
	}
	l.peer.Type, l.peer.ID = hello.Type, -1
	if hello.Offer != nil && !l.config.AsCeph {
		if l.peer.Offer = *hello.Offer; hello.Offer.Version != wire.OurVersion {
			return l.refuseVersion()
		}
	}
	l.enc.noChecksum = l.peer.Offer.NoChecksum && l.config.NoChecksum
	l.dec.noChecksum = l.enc.noChecksum
	if l.dec.unsummed {
		if err := l.skipChecksums(); err != nil {
			return err
		}
	}
	l.phase = phaseAuth
	if !l.dialled {
		return nil
	}
	if want := l.session.id.wantType; want != 0 && want != hello.Type {
		return fmt.Errorf("%w: the peer is of type %v, not %v", ErrIncompatible, hello.Type, want)
	}
	l.session.id.policy = l.config.Policy(hello.Type)
	l.startAuth(0)
	return nil
}

// refuseVersion ends the handshake with one of our messengers that speaks another version. A
// dialler is told so in Ceph's terms, which any version reads.
func (l *Link) refuseVersion() error {
	if !l.dialled {
		l.refuse(0, syscall.EPROTONOSUPPORT)
	}
	return fmt.Errorf("%w: the peer speaks version %d of asyncmsgr's protocol, and this end version %d: upgrade both together",
		ErrIncompatible, l.peer.Offer.Version, wire.OurVersion)
}

// afterSignature moves on from authentication.
func (l *Link) afterSignature() error {
	if !l.shake.compression {
		return l.startIdent()
	}
	l.phase = phaseCompression
	if l.dialled {
		request := &wire.CompressionRequest{Wanted: true}
		for _, c := range l.config.Compressors {
			request.Methods = append(request.Methods, c.Method)
		}
		l.send(request)
	}
	return nil
}

func (l *Link) handleCompression(frame wire.Control) error {
	if request, ok := frame.(*wire.CompressionRequest); ok && !l.dialled {
		agreed := request.Wanted && slices.ContainsFunc(request.Methods, l.useCompression)
		l.send(&wire.CompressionDone{Agreed: agreed, Method: l.peer.Compression})
		return l.startIdent()
	}
	done, ok := frame.(*wire.CompressionDone)
	if !ok || !l.dialled {
		return l.unexpected(wire.TagOf(frame))
	}
	if done.Agreed && !l.useCompression(done.Method) {
		return wire.Malformed("the peer chose compression method %d, which was not offered", done.Method)
	}
	return l.startIdent()
}

func (l *Link) useCompression(method wire.CompressionMethod) bool {
	i := slices.IndexFunc(l.config.Compressors, func(c Compressor) bool { return c.Method == method })
	if i >= 0 {
		l.peer.Compression = method
		l.enc.compressor, l.dec.compressor = &l.config.Compressors[i], &l.config.Compressors[i]
	}
	return i >= 0
}

func (l *Link) startIdent() error {
	l.phase = phaseIdent
	if !l.dialled {
		return nil
	}
	return l.session.ask(l)
}
