package rdma

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr"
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

	// ChunkSize is the size of a receive buffer, from 1 KiB to 1 MiB. Zero
	// means 8 KiB on a card and 32 KiB on shared memory. The ends need not
	// agree.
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
	// BulkThreshold is the length from which a piece marked as bulk is left for
	// the peer to READ. Zero means 256 KiB on a card, where each costs a
	// registration, and 16 KiB on shared memory; negative means never.
	BulkThreshold int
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

// Open implements [msgr.Stack].
func (s Stack) Open(msgr.Host) (msgr.Network, error) {
	return nil, fmt.Errorf("rdma: %w", errors.ErrUnsupported)
}
