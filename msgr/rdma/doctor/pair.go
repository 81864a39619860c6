package doctor

import (
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// A PairReport is what two hosts found between them, one in [Listener.Serve] and
// the other in [Dial]. It has no host names or addresses, so that it can be
// passed on. It is meant for encoding/json too.
type PairReport struct {
	Dialler  Host      `json:"dialler"`
	Listener Host      `json:"listener"`
	Trials   []Trial   `json:"trials"`
	Findings []Finding `json:"findings"`
}

// Healthy reports whether nothing found is a [Problem].
func (r PairReport) Healthy() bool { return !slices.ContainsFunc(r.Findings, Finding.isProblem) }

// A Host is one of the two.
type Host struct {
	Version string `json:"version"` // of the program
	Kernel  string `json:"kernel"`
	Arch    string `json:"arch"`
	// Memlock is how many bytes the process may pin, or nil for no limit.
	Memlock *uint64 `json:"memlock_bytes"`
	// Devices are listed without their ports' LIDs and GIDs.
	Devices []Device `json:"devices"`
}

// A Trial tests one route between the hosts with one set-up.
type Trial struct {
	Provider rdma.Provider `json:"provider"`
	Setup    rdma.Setup    `json:"setup"`
	// From is the dialler's end, and To the listener's. Both are zero for
	// shared memory.
	From End  `json:"from,omitzero"`
	To   End  `json:"to,omitzero"`
	IPv6 bool `json:"ipv6"`
	// Routed says that the ends are on different subnets.
	Routed bool `json:"routed"`

	// Figures has what was measured before any failure.
	Figures Figures `json:"figures"`
	// Failure is nil if every step passed.
	Failure *Failure `json:"failure,omitempty"`
}

// An End is the port at one end of a [Trial].
type End struct {
	Device      string `json:"device"`
	Port        uint8  `json:"port"`
	Fabric      string `json:"fabric"`
	RoCEVersion int    `json:"roce_version,omitempty"`
	MTU         int    `json:"mtu"`
}

// Figures are those of one conn on one loop, with every byte copied and compared.
// They show a link that is far below its speed, and are no benchmark.
type Figures struct {
	// Connect is how long the first conn took to open, and Reconnect the last.
	Connect   time.Duration `json:"connect_ns"`
	Reconnect time.Duration `json:"reconnect_ns"`
	// RoundTrip is the median time of a call with 64 bytes each way.
	RoundTrip time.Duration `json:"round_trip_ns"`
	// SendRate is the bytes a second from the dialler to the listener, in messages
	// of 1 MiB, and ReceiveRate is the other way.
	SendRate    float64 `json:"send_bytes_per_second"`
	ReceiveRate float64 `json:"receive_bytes_per_second"`
	// Conns is how many conns carried data at once.
	Conns int `json:"conns"`
	// VerifiedBytes counts both directions. ReadBytes is what the dialler fetched
	// by READ, and CopiedBytes what it copied for want of registered memory.
	VerifiedBytes uint64 `json:"verified_bytes"`
	ReadBytes     uint64 `json:"read_bytes"`
	CopiedBytes   uint64 `json:"copied_bytes"`
}

// A Failure is what ended a [Trial].
type Failure struct {
	Step Step `json:"step"`
	// Size is that of the first message that failed, in stepSend and stepReceive.
	Size int `json:"size,omitempty"`
	// Silent says that the step was not refused, but waited in vain.
	Silent bool `json:"silent"`
	// Damaged says that a message arrived with other bytes than were sent.
	Damaged bool   `json:"damaged"`
	Error   string `json:"error"`
}

// A Step is a part of a [Trial]: "reach", "listen", "connect", "send", "receive", "load",
// "conns" or "reconnect".
type Step string

// The steps, in the order in which they begin.
const (
	// stepReach connects the two addresses by plain TCP, which tells a fault of
	// the IP network from one of RDMA.
	stepReach Step = "reach"
	// stepListen opens the stack at both ends.
	stepListen Step = "listen"
	// stepConnect opens a conn.
	stepConnect Step = "connect"
	// stepSend and stepReceive move a message to the listener and one back, at each
	// size from 1 byte to 4 MiB.
	stepSend    Step = "send"
	stepReceive Step = "receive"
	// stepLoad measures the round trip, and the rate each way.
	stepLoad Step = "load"
	// stepConns uses many conns at once.
	stepConns Step = "conns"
	// stepReconnect cuts a conn that has data in flight, and dials again.
	stepReconnect Step = "reconnect"
)
