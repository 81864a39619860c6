package rdma

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// A Provider is a kind of device.
type Provider string

const (
	// Auto tries a card, and then shared memory. So does the empty Provider.
	Auto Provider = "auto"
	// Verbs is a card, or Soft-RoCE, through libibverbs.
	Verbs Provider = "verbs"
	// SHM is shared memory, between processes of one user on one host.
	SHM Provider = "shm"
)

// A Setup is a way to connect queue pairs. Both ends must use the same one.
type Setup string

const (
	// SetupTCP exchanges addresses over TCP, as Ceph does by default. So does
	// the empty Setup.
	SetupTCP Setup = "tcp"
	// SetupCM uses rdma_cm, which iWARP needs. It works on Verbs only, and has
	// no fallback.
	SetupCM Setup = "cm"
)

// Stack is the RDMA stack. The zero Stack uses a card if both ends have one that
// carries data, and otherwise shared memory.
type Stack struct {
	// Provider limits the stack to one kind of device. Empty means Auto.
	Provider Provider
	// Fallback lets a socket use TCP, on the same port, when no provider
	// reaches the peer or the peer speaks only TCP. SocketInfo.Fallback then
	// says why.
	Fallback bool
	// Setup is how queue pairs are connected. Empty means SetupTCP.
	Setup Setup
	// TCP carries the set-up exchange, and sockets that fall back. Nil means
	// tcp.Stack{}.
	TCP msgr.Stack

	// Device names the card, such as "mlx5_0", and Port its port. Zero means
	// the one that has the socket's local address.
	Device string
	Port   uint8
	// GIDIndex overrides the GID, which nil chooses from the local address.
	GIDIndex *int
	// ServiceLevel (0 to 15) and DSCP (0 to 63) mark a card's packets.
	ServiceLevel, DSCP uint8

	// ChunkSize is the longest send that this end takes, from 1 KiB to 1 MiB. Zero
	// means 8 KiB on a card, and 64 KiB on shared memory, or less in a pool
	// under 256 MiB. An idle socket holds five receive buffers of that size, or
	// on shared memory of at most 8 KiB. The ends need not agree.
	ChunkSize int
	// MaxCredits is the most sends, from 2 to 1024, that a busy peer may have
	// unread here. An idle one has 2. Zero means 32.
	MaxCredits int
	// NoSharedReceives gives each socket a receive queue of its own, even on a
	// device that can share one.
	NoSharedReceives bool
	// PullUp is the length, header included, below which a send is copied into
	// one buffer. Zero means 512; negative means that length is never a reason.
	PullUp int
	// TracePullUps logs each pull-up, with its length, at trace level.
	TracePullUps bool
	// BulkThreshold is the length from which a piece marked as bulk is left for
	// the peer to READ. Zero means 256 KiB on a card, and 48 KiB on shared
	// memory; negative means never.
	BulkThreshold int
	// NoMemoryWindows registers each such piece by itself, even on a card that
	// could bind a memory window to it.
	NoMemoryWindows bool
	// AnyMemoryWindows uses windows on any card that has them, and not only on mlx5.
	// On Soft-RoCE that lets a peer read the pool around the piece.
	AnyMemoryWindows bool
	// NoRelaxedOrdering keeps a card's accesses to memory in PCIe's strict order.
	// Relaxed ordering is faster on most hosts, and slower on a few.
	NoRelaxedOrdering bool
	// MaxPinned caps the bytes that this stack registers with cards. Whatever
	// it is, the stacks of a process together keep within the memlock limit.
	MaxPinned int

	// CephBufferSize is the ms_async_rdma_buffer_size of Ceph peers, which is
	// not negotiated. Zero means Ceph's default, 128 KiB.
	CephBufferSize int

	// WorkRequestLog records each work request's times, in a ring for each
	// device of 2^WorkRequestLogOrder entries. A zero order means 12.
	WorkRequestLog      bool
	WorkRequestLogOrder int
}

const (
	minChunkSize = 1 << 10
	maxChunkSize = 1 << 20

	defaultMaxCredits     = 32
	defaultPullUp         = 512
	defaultCephBufferSize = 128 << 10
)

// A card pins each receive buffer, and pays a window or a registration for each run. Shared
// memory does neither.
var providerDefaults = map[Provider]struct{ chunkSize, bulkThreshold int }{
	Verbs: {8 << 10, 256 << 10},
	SHM:   {64 << 10, 48 << 10},
}

// withDefaults checks the settings, and fills in those that do not depend on the
// provider.
func (s Stack) withDefaults() (Stack, error) {
	s.Provider, s.Setup = cmp.Or(s.Provider, Auto), cmp.Or(s.Setup, SetupTCP)
	s.MaxCredits = cmp.Or(s.MaxCredits, defaultMaxCredits)
	s.PullUp = cmp.Or(s.PullUp, defaultPullUp)
	s.MaxPinned = min(cmp.Or(s.MaxPinned, unlimited), unlimited)
	s.CephBufferSize = cmp.Or(s.CephBufferSize, defaultCephBufferSize)
	if s.TCP == nil {
		s.TCP = tcp.Stack{}
	}
	switch {
	case s.Provider != Auto && s.Provider != Verbs && s.Provider != SHM:
		return s, fmt.Errorf("unknown provider %q: use auto, verbs or shm", s.Provider)
	case s.Setup != SetupTCP && s.Setup != SetupCM:
		return s, fmt.Errorf("unknown set-up %q: use tcp or cm", s.Setup)
	case s.Setup == SetupCM && (s.Provider == SHM || s.Fallback):
		return s, errors.New("set-up by rdma_cm works only on the verbs provider, with no fallback")
	case s.Provider == SHM && s.Device != "" && s.Device != shm.DeviceName:
		return s, fmt.Errorf("the setting Device %q names a card, and the provider is shm", s.Device)
	case s.GIDIndex != nil && *s.GIDIndex < 0:
		return s, fmt.Errorf("GIDIndex is %d, and cannot be negative", *s.GIDIndex)
	}
	return s, errors.Join(
		inRange("ServiceLevel", int(s.ServiceLevel), 0, 15),
		inRange("DSCP", int(s.DSCP), 0, 63),
		inRange("ChunkSize", cmp.Or(s.ChunkSize, minChunkSize), minChunkSize, maxChunkSize),
		inRange("MaxCredits", s.MaxCredits, floorCredits, mostCredits),
		inRange("MaxPinned", s.MaxPinned, 1, unlimited),
		inRange("CephBufferSize", s.CephBufferSize, minChunkSize, 16*maxChunkSize),
		inRange("WorkRequestLogOrder", s.WorkRequestLogOrder, 0, 62),
	)
}

func inRange(name string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %d, and must be from %d to %d", name, value, least, most)
	}
	return nil
}

// Open implements [msgr.Stack]. The result is a [*Network]. It fails if the stack
// is limited to cards and the host has none. On a system other than Linux, or on
// portable loops, it fails with [errors.ErrUnsupported].
func (s Stack) Open(host msgr.Host) (msgr.Network, error) {
	n, err := open(s, host, loadCard, &shm.Provider{Confined: host.Pool.Private()})
	if err != nil {
		return nil, fmt.Errorf("rdma: %w", err)
	}
	return n, nil
}
