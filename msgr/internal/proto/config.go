package proto

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Time is the time since some start, which is the same for all of a messenger.
type Time = time.Duration

// Never is the deadline of something that has none.
const Never Time = math.MaxInt64

// The causes of failure that a caller can test for.
var (
	ErrAuth         = errors.New("authentication failed")
	ErrIncompatible = errors.New("incompatible peer")
	ErrTooLarge     = errors.New("message too large")
	ErrUnresponsive = errors.New("peer is unresponsive")
	ErrExpired      = errors.New("session expired")
	ErrPeerClosed   = errors.New("closed by the peer")
	ErrPeerRestart  = errors.New("the peer has restarted or dropped the session")
	ErrInsecure     = errors.New("only loopback is allowed without authentication: set Config.Auth, or Config.Insecure to go without")
	// ErrTooDeep and ErrCephLacksIt are those of a [Refusal].
	ErrTooDeep     = errors.New("the peer has no room, and the call is nested too deeply to wait")
	ErrCephLacksIt = fmt.Errorf("%w: Ceph has neither streams nor metadata", ErrIncompatible)
	// ErrTampered is a sealed block that does not open.
	ErrTampered = errors.New("an encrypted frame failed its integrity check")
	// ErrYielded ends a link whose session has a better one, or will have.
	ErrYielded = errors.New("socket gave way to another")
)

// Policy says what a session does at a fault.
type Policy struct {
	Lossy   bool // it ends
	Server  bool // it never dials
	Standby bool // it redials only when it has something to send
}

// Method is a way to authenticate, with the modes allowed after it, by preference.
type Method struct {
	ID    wire.AuthMethod
	Modes []wire.Mode
}

// A Compressor is one compression format.
type Compressor struct {
	Method wire.CompressionMethod
	Codec  interface {
		Compress(dst, src []byte) []byte
		ExpandedLen(src []byte) (int, error)
		Expand(dst, src []byte) error
	}
}

// Config is what all of a messenger's sessions share. Nothing has a default.
type Config struct {
	Type               wire.EntityType
	ID                 int64
	Instance           uint64
	Features, Required wire.Features
	// AsCeph makes no offer, so that we speak plain msgr2.1 to every peer.
	AsCeph      bool
	NoChecksum  bool
	Policy      func(peer wire.EntityType) Policy
	Methods     []Method
	Compressors []Compressor
	CompressMin int
	MaxMessage  int
	// BulkSize is the size from which a message is read into its own buffer.
	BulkSize int
	// MaxAnswers is how many answers may be unwritten or unacknowledged before the peer is given no more room.
	MaxAnswers int
	// Ledger returns the room that the peers of a type share.
	Ledger func(peer wire.EntityType) *room.Ledger

	Liveness, HandshakeTimeout, Expiry time.Duration
	MinBackoff, MaxBackoff             time.Duration
	// MaxAuthAge is how long an authentication holds, or zero if the user has not said.
	MaxAuthAge time.Duration
	// KeyBytes is how much a key seals, both ways together, before it is renewed.
	KeyBytes uint64

	// Random returns random bits. Cookies come from it.
	Random func() uint64
	// ClientAddr returns the first address that it was ever given, so that a
	// messenger that does not listen keeps one, whatever its sockets' routes.
	ClientAddr func(wire.Addr) wire.Addr
	// NextGlobalSeq returns a number above all before it, and above floor.
	NextGlobalSeq func(floor wire.GlobalSeq) wire.GlobalSeq
}

// permanent reports whether trying again at once would fail in the same way.
func permanent(err error) bool {
	return errors.Is(err, ErrAuth) || errors.Is(err, ErrIncompatible) || errors.Is(err, ErrInsecure)
}

// Banner returns the bytes that every link begins with, before it has heard from
// its peer.
func (c *Config) Banner() []byte { return c.banner().Append(nil) }

func (c *Config) banner() wire.Banner {
	banner := wire.Banner{Supported: wire.BannerRevision1, Required: wire.BannerRevision1}
	if len(c.Compressors) > 0 {
		banner.Supported |= wire.BannerCompression
	}
	return banner
}

// maxBundled is the largest message that we take in a bundle, where it can be neither refused for
// its size nor given a page.
func (c *Config) maxBundled() int { return min(wire.MaxBundled, c.MaxMessage, c.BulkSize-1) }

func (c *Config) offer() wire.Offer {
	return wire.Offer{
		Version: wire.OurVersion, Instance: c.Instance, Liveness: c.Liveness, NoChecksum: c.NoChecksum,
		MaxMessage: uint64(c.MaxMessage), MaxBundled: uint16(c.maxBundled()),
	}
}
