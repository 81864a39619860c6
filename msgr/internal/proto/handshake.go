package proto

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// maxHandshakeFrames bounds, with the deadline, what a peer can make us do before it has a session.
const maxHandshakeFrames = 48

// A handshake takes a link through its phases, up to the session's part in opening it.
type handshake struct {
	link     *Link
	deadline Time
	frames   int

	bannerSize  int
	compression bool // both banners offer it
	transcript  transcript
	// signature is the one that the peer must send.
	signature [sha256.Size]byte
	// again is a frame that waits for the peer to be vetted, and is then handled again.
	again wire.Control
	// request is an accepted link's, until a session has taken it.
	request *SessionRequest
}

func (h *handshake) step(now Time) Step {
	l := h.link
	switch {
	case now >= l.renewal.lapse:
		l.Fail(now, errLapsed)
		return Failed
	case l.auth.step != nil:
		return NeedAuth
	case h.request != nil:
		return NeedSession
	}
	in := l.dec.input.in
	frame, complete, err := h.decode()
	err = cmp.Or(h.transcript.addReceived(in[:len(in)-len(l.dec.input.in)]), err)
	if err == nil && frame != nil {
		err = h.handle(now, frame)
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

// decode reads the next frame, or the next part of the banner.
func (h *handshake) decode() (frame wire.Control, complete bool, err error) {
	l := h.link
	if l.phase == phaseBanner {
		complete, err = h.readBanner()
		return nil, complete, err
	}
	if frame, h.again = h.again, nil; frame != nil {
		return frame, true, nil
	}
	if result, err := l.dec.next(); err != nil || result != decodedFrame {
		return nil, false, err
	}
	if h.frames++; h.frames > maxHandshakeFrames {
		return nil, false, wire.Malformed("the handshake has gone on for more than %d frames", maxHandshakeFrames)
	}
	// The frame may outlive the input, as an auth payload does.
	frame, err = wire.ParseControl(l.dec.preamble.Tag, slices.Clone(l.dec.control))
	return frame, true, err
}

func (h *handshake) handle(now Time, frame wire.Control) error {
	l := h.link
	switch {
	case l.phase == phaseHello:
		return h.handleHello(frame)
	case l.phase == phaseAuth && l.dialled:
		return l.auth.handleReply(frame)
	case l.phase == phaseAuth:
		return l.auth.handleRequest(frame)
	case l.phase == phaseSignature:
		return h.handleSignature(frame)
	case l.phase == phaseCompression:
		return h.handleCompression(frame)
	case l.dialled:
		return l.session.handleReply(now, l, frame)
	default:
		return h.takeRequest(frame)
	}
}

func (h *handshake) sendBanner() {
	l := h.link
	l.enc.write(l.config.Banner())
	l.enc.end()
	h.transcript.addSent(&l.enc.out, 0)
}

func (h *handshake) readBanner() (complete bool, err error) {
	l := h.link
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
	own, peer := l.config.banner(), wire.ParseBanner(b)
	if own.Required&^peer.Supported != 0 {
		return true, wire.Malformed("the peer speaks msgr2.0, and this end needs msgr2.1, which came in Ceph 15.2.5")
	}
	if missing := peer.Required &^ own.Supported; missing != 0 {
		return true, wire.Malformed("the peer's banner requires the unknown features %#x", uint64(missing))
	}
	h.compression = own.Supported&peer.Supported&wire.BannerCompression != 0
	l.phase = phaseHello
	h.sendHello()
	return true, nil
}

func (h *handshake) sendHello() {
	l := h.link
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

func (h *handshake) handleHello(frame wire.Control) error {
	l := h.link
	hello, ok := frame.(*wire.Hello)
	if !ok {
		return l.unexpected(wire.TagOf(frame))
	}
	l.peer.Type, l.peer.ID = hello.Type, -1
	if hello.Offer != nil && !l.config.AsCeph {
		if l.peer.Offer = *hello.Offer; hello.Offer.Version != wire.OurVersion {
			return h.refuseVersion()
		}
	}
	l.enc.noChecksum = l.peer.Offer.NoChecksum && l.config.NoChecksum
	l.dec.noChecksum = l.enc.noChecksum
	if l.dec.unsummed {
		if err := skipChecksums(l); err != nil {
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
	l.auth.begin(&l.config.Methods[0])
	return nil
}

// refuseVersion ends the handshake with one of our messengers that speaks another version. A
// dialler is told so in Ceph's terms, which any version reads.
func (h *handshake) refuseVersion() error {
	l := h.link
	if !l.dialled {
		l.send(l.config.badMethod(0, syscall.EPROTONOSUPPORT))
	}
	return fmt.Errorf("%w: the peer speaks version %d of asyncmsgr's protocol, and this end version %d: upgrade both together",
		ErrIncompatible, l.peer.Offer.Version, wire.OurVersion)
}

// sign switches to the agreed mode, and signs what we have received.
func (h *handshake) sign(sessionKey []byte, keys ciphers) {
	l := h.link
	l.enc.cipher, l.dec.cipher = keys.sealer, keys.opener
	l.dec.preamble = wire.Preamble{} // Its sizes were worked out for crc mode.
	signature := &wire.AuthSignature{Sum: sign(sessionKey, h.transcript.received)}
	if !l.dialled && !l.peer.IsCeph() {
		signature.ID = &l.config.ID // So the dialler can refuse us before it asks for a session.
	}
	h.signature, h.transcript = sign(sessionKey, h.transcript.sent), transcript{closed: true}
	l.send(signature)
	l.phase = phaseSignature
}

func (h *handshake) handleSignature(frame wire.Control) error {
	l := h.link
	signature, ok := frame.(*wire.AuthSignature)
	if !ok {
		return l.unexpected(wire.TagOf(frame))
	}
	if !hmac.Equal(signature.Sum[:], h.signature[:]) {
		return fmt.Errorf("%w: the handshake's signature is wrong, so it was altered or replayed", ErrAuth)
	}
	id := signature.ID
	if s := l.session; l.dialled && id == nil && s.id.opened {
		id = &s.id.peer.ID // Ceph gives none here, and is taken to have kept its own.
	}
	if l.dialled && id != nil && h.vetBefore(frame, *id) {
		return nil
	}
	return h.afterSignature()
}

// vetBefore is [authentication.vet] for the handler of a frame, which is given it again after the wait.
func (h *handshake) vetBefore(frame wire.Control, id int64) (asked bool) {
	if asked = h.link.auth.vet(id); asked {
		h.again = frame
	}
	return asked
}

// afterSignature moves on from authentication.
func (h *handshake) afterSignature() error {
	l := h.link
	if !h.compression {
		return h.startIdent()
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

func (h *handshake) handleCompression(frame wire.Control) error {
	l := h.link
	if request, ok := frame.(*wire.CompressionRequest); ok && !l.dialled {
		agreed := request.Wanted && slices.ContainsFunc(request.Methods, h.useCompression)
		l.send(&wire.CompressionDone{Agreed: agreed, Method: l.peer.Compression})
		return h.startIdent()
	}
	done, ok := frame.(*wire.CompressionDone)
	if !ok || !l.dialled {
		return l.unexpected(wire.TagOf(frame))
	}
	if done.Agreed && !h.useCompression(done.Method) {
		return wire.Malformed("the peer chose compression method %d, which was not offered", done.Method)
	}
	return h.startIdent()
}

func (h *handshake) useCompression(method wire.CompressionMethod) bool {
	l := h.link
	i := slices.IndexFunc(l.config.Compressors, func(c Compressor) bool { return c.Method == method })
	if i >= 0 {
		l.peer.Compression = method
		l.enc.compressor, l.dec.compressor = &l.config.Compressors[i], &l.config.Compressors[i]
	}
	return i >= 0
}

func (h *handshake) startIdent() error {
	l := h.link
	l.phase = phaseIdent
	if !l.dialled {
		return nil
	}
	return l.session.requestOn(l)
}

// takeRequest is the acceptor's last step.
func (h *handshake) takeRequest(frame wire.Control) (err error) {
	l := h.link
	r := &SessionRequest{link: l, target: l.ends.Own}
	ours := !l.peer.IsCeph()
	lossy := l.config.Policy(l.peer.Type).Lossy
	switch f := frame.(type) {
	case *wire.ClientIdent:
		r.ident, r.target = f, f.Target
		lossy = lossy || f.Flags&wire.FlagLossy != 0
		if err = r.checkTarget(); err != nil {
			return err
		}
		if missing := l.config.Required &^ f.Supported; missing != 0 {
			l.send(&wire.MissingFeatures{Missing: missing})
		}
		l.auth.vet(f.ID)
		err = h.learnIdent(&f.Ident)
	case *wire.Reconnect:
		if r.reconnect = f; ours {
			r.target = l.peer.Offer.Target
		}
		l.peer.Addr, err = pickAddr(f.Addrs)
	default:
		return l.unexpected(wire.TagOf(frame))
	}
	// Nothing of a lossy session outlives its process, or is worth a race.
	r.ruledOut[shared], r.ruledOut[private] = lossy, lossy
	h.request = r
	return err
}

func (h *handshake) learnIdent(ident *wire.Ident) (err error) {
	l := h.link
	if missing := l.config.Required &^ ident.Supported; missing != 0 {
		return missingFeatures("the peer", missing)
	}
	if missing := ident.Required &^ l.config.Features; missing != 0 && l.dialled {
		return missingFeatures("this end", missing)
	}
	l.peer.ID, l.peer.Features = ident.ID, ident.Supported&l.config.Features
	l.peer.Linux = looksLikeLinux(l, ident)
	l.peer.Addr, err = pickAddr(ident.Addrs)
	return err
}

func missingFeatures(who string, missing wire.Features) error {
	return fmt.Errorf("%w: %s lacks the required features %#x", ErrIncompatible, who, uint64(missing))
}

// pickAddr returns the address that names a peer.
func pickAddr(addrs []wire.Addr) (wire.Addr, error) {
	if len(addrs) == 0 {
		return wire.Addr{}, wire.Malformed("the peer gave no address of its own")
	}
	return addrs[max(0, slices.IndexFunc(addrs, func(a wire.Addr) bool { return a.Type == wire.AddrMsgr2 }))], nil
}
