package msgr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dial"
)

// Features are bits whose meaning is the application's, such as the encodings
// that it understands.
type Features uint64

// CephFeatures are those of Ceph 16, and the one that a cluster with an MSR CRUSH
// rule requires. A Ceph daemon refuses a peer that lacks the ones it requires, so
// set Config.Features to this to talk to one.
const CephFeatures Features = 0x3f01cffdfffdffff

// A Mode says whether authenticated conns are encrypted.
type Mode uint8

const (
	// ModeSecure requires encryption whenever Config.Auth is set.
	ModeSecure Mode = iota
	// ModePreferSecure encrypts unless the peer will not.
	ModePreferSecure
	// ModeCRC authenticates the handshake, and only checksums what follows.
	ModeCRC
)

// Config configures a Messenger. The zero Config works.
type Config struct {
	// Name is what the messenger calls itself. Zero means a client with no id.
	Name Name
	// Dispatcher receives messages. With none, each is logged and counted as
	// unhandled.
	Dispatcher Dispatcher
	// OnEvent hears of each change in a conn. It runs as a plain dispatcher
	// does, in order with the conn's plain messages. Only a reset holds up other handlers.
	OnEvent func(Event)
	// WrapCall and WrapOpen are middleware around every [Conn.Call] and [Conn.OpenStream].
	// Each is called once, by New. The request is a copy whose fields it may set. For
	// handlers, see [Wrap].
	WrapCall func(next CallFunc) CallFunc
	WrapOpen func(next OpenFunc) OpenFunc

	// Policy applies to each peer whose type is not in Policies, and to a
	// dial until the peer has said what it is. Zero is lossy.
	Policy   Policy
	Policies map[EntityType]Policy

	// Features are offered to peers, who must have RequiredFeatures.
	Features, RequiredFeatures Features

	// Auth lists the ways to authenticate, by preference. With none, nothing is
	// verified or encrypted, and so the messenger keeps to loopback addresses.
	Auth []Auth
	// Insecure lets a messenger that has no Auth listen on and dial any address. Anyone
	// who can reach its port may then connect.
	Insecure bool
	// Mode says whether to encrypt when Auth is set. Zero requires it.
	Mode Mode
	// Authorize can refuse a peer that has authenticated, at either end of each
	// new socket and of each renewal. It runs off the loops. The peer's Features
	// are not known yet, and its Addr is the socket's far end.
	Authorize func(Peer) error
	// MaxAuthAge is how long a socket's authentication holds. At half that age
	// the two ends authenticate again, Authorize included, and change keys,
	// while messages flow. One end's setting is enough. Zero means an hour. Ceph
	// cannot do that: its socket is closed at this age, unless it is zero.
	MaxAuthAge time.Duration

	// Compressors are offered to peers, by preference. Empty means none.
	Compressors []Compressor
	// CompressMin is the smallest message to compress. Zero means 1 KiB.
	CompressMin int
	// NoChecksum skips the checksums of payloads, with peers that do the same.
	NoChecksum bool

	// MaxMessageSize bounds front, middle and data together, after any
	// expansion. Zero means 256 MiB; the most is 1 GiB.
	MaxMessageSize int
	// BulkSize is the size from which a received message has a buffer of its
	// own, with its data on a page boundary. Zero means 16 KiB; the most is 64 KiB.
	BulkSize int

	// ConnSend bounds what each conn has queued or unacknowledged, and
	// ConnReceive what it has received and the application has not released.
	// Zeros mean 64 MiB and 16,384 messages.
	ConnSend, ConnReceive Throttle
	// Send and Receive bound the same for all conns together. Zeros mean
	// 256 MiB and 262,144 messages; the most is half of the pool. All four bound ordinary
	// messages. Nested calls, answers and urgent messages have room of their own beside that.
	Send, Receive Throttle
	// ReceiveByType gives the peers of a type a Receive of their own, which no others can
	// fill. Zeros mean the same as Receive.
	ReceiveByType map[EntityType]Throttle

	// Liveness is the time within which a silent peer is noticed. Zero means 15 s.
	Liveness time.Duration
	// HandshakeTimeout bounds a dial with its handshake. Zero means 10 s.
	HandshakeTimeout time.Duration
	// MaxHandshakes bounds the accepted sockets that are in their handshake.
	// Sixteen times as many may wait their turn. Zero means 512.
	MaxHandshakes int
	// SessionExpiry is how long a lossless conn lasts without a socket. Zero
	// means 15 minutes.
	SessionExpiry time.Duration
	// MinBackoff and MaxBackoff bound the wait between dials, which doubles
	// until messages get through. Zeros mean 20 ms and 5 s.
	MinBackoff, MaxBackoff time.Duration

	// Advertise is the address at which peers reach this messenger, if that
	// is not the one that it listens on, as behind NAT.
	Advertise netip.AddrPort
	// Nonce is the number by which Ceph tells apart successive processes at that
	// address. A Ceph peer must know it in order to dial us. Ceph's monitors use zero.
	Nonce uint32
	// Source is the local address to dial from. Zero leaves it to the stack, which with
	// Auth prefers a listener's address in the subnet that it would have chosen.
	Source netip.Addr

	// Loops is the number of event loops. Zero means one for every two
	// processors, up to four.
	Loops int
	// Loop configures them.
	Loop eventloop.Config
	// Pool supplies buffers, and stays the caller's to close. Nil means a pool
	// of the messenger's own: a third of the process's memory limit, and at most 2 GiB. A
	// pool under 2 GiB shrinks the default throttles in proportion.
	Pool *chunkpool.Pool

	// Logger gets a line for each change of state. The zero Logger sends warnings to
	// slog.Default, and zerolog.Nop() is silent.
	Logger zerolog.Logger
	// Trace is called on the loops for each message, and must not block.
	Trace func(Trace)
	// TypeNames are what the log, traces, stats and tools call message types, in place of their
	// numbers. Each begins with a letter, and no two are the same. gRPC's methods need none.
	TypeNames map[MessageType]string
	// MeasureTypes keeps latencies and errors by message type, in [Stats.Served] and
	// [Stats.Called]. It costs each handler and each call two readings of the clock.
	MeasureTypes bool
}

const (
	kib = 1 << 10
	mib = 1 << 20

	maxMessageSize = 1 << 30
	maxBulkSize    = 64 * kib
)

// withDefaults checks c and fills in its zeros.
func (c Config) withDefaults(poolBytes int) (Config, error) {
	if c.Name.Type == 0 {
		c.Name = Client(cmp.Or(c.Name.ID, -1))
	}
	c.Policies, c.Auth, c.TypeNames = maps.Clone(c.Policies), slices.Clone(c.Auth), maps.Clone(c.TypeNames)
	c.Features |= c.RequiredFeatures
	c.Advertise = dial.Unmap(c.Advertise)

	share := min(poolBytes, defaultPoolBytes()) / throttlesPerPool
	perConn, overall := Throttle{share / 4, 16 * kib}, Throttle{share, 256 * kib}

	err := errors.Join(
		setting("CompressMin", &c.CompressMin, kib, maxMessageSize),
		setting("MaxMessageSize", &c.MaxMessageSize, 256*mib, maxMessageSize),
		setting("BulkSize", &c.BulkSize, 16*kib, maxBulkSize),
		c.ConnSend.fill("ConnSend", perConn),
		c.ConnReceive.fill("ConnReceive", perConn),
		c.Send.fill("Send", overall),
		c.Receive.fill("Receive", overall),
		setting("Liveness", &c.Liveness, 15*time.Second, maxDuration),
		setting("HandshakeTimeout", &c.HandshakeTimeout, 10*time.Second, maxDuration),
		setting("MaxAuthAge", &c.MaxAuthAge, 0, maxDuration),
		setting("MaxHandshakes", &c.MaxHandshakes, 512, mib),
		setting("SessionExpiry", &c.SessionExpiry, 15*time.Minute, maxDuration),
		setting("MaxBackoff", &c.MaxBackoff, max(5*time.Second, c.MinBackoff), maxDuration),
		setting("MinBackoff", &c.MinBackoff, min(20*time.Millisecond, c.MaxBackoff), c.MaxBackoff),
		setting("Loops", &c.Loops, min(max(runtime.GOMAXPROCS(0)/2, 1), 4), kib),
		c.checkChoices(),
		checkTypeNames(c.TypeNames),
	)
	for _, overall := range [...]*Throttle{&c.Send, &c.Receive} {
		overall.Bytes = min(overall.Bytes, poolBytes/2)
	}
	c.ReceiveByType = maps.Clone(c.ReceiveByType)
	for peer, throttle := range c.ReceiveByType {
		err = errors.Join(err, throttle.fill(fmt.Sprintf("ReceiveByType[%v]", peer), c.Receive))
		throttle.Bytes = min(throttle.Bytes, poolBytes/2)
		c.ReceiveByType[peer] = throttle
	}
	return c, err
}

// maxDuration is as good as for ever, and leaves room for arithmetic.
const maxDuration = 50 * 365 * 24 * time.Hour

func setting[T int | time.Duration](name string, value *T, fallback, most T) error {
	if *value < 0 || *value > most {
		return fmt.Errorf("msgr: Config.%s is %v, and must be between 0 and %v", name, *value, most)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

func (c *Config) checkChoices() error {
	for _, policy := range append(slices.Collect(maps.Values(c.Policies)), c.Policy) {
		if !policy.valid() {
			return fmt.Errorf("msgr: Config has the unknown %v", policy)
		}
	}
	switch {
	case c.Mode > ModeCRC:
		return fmt.Errorf("msgr: Config.Mode is %d, which is no mode", c.Mode)
	case slices.Contains(c.Auth, nil) || slices.Contains(c.Compressors, nil):
		return errors.New("msgr: Config.Auth or Config.Compressors has a nil entry")
	case c.Mode == ModeSecure && slices.Contains(c.Auth, AuthNone()):
		return errors.New("msgr: Config.Auth has AuthNone, which cannot encrypt: set Config.Mode to ModePreferSecure")
	case c.Advertise.IsValid() && (c.Advertise.Port() == 0 || c.Advertise.Addr().IsUnspecified()):
		return fmt.Errorf("msgr: Config.Advertise is %v, which no peer could dial", c.Advertise)
	}
	return nil
}

func (c *Config) policyFor(peer EntityType) Policy {
	if policy, ok := c.Policies[peer]; ok {
		return policy
	}
	return c.Policy
}
