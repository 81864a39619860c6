package verbs

// A QueueID is the caller's name for a CQ and its SRQ, repeated in events.
type QueueID uint32

// CQConfig describes a completion queue.
type CQConfig struct {
	ID     QueueID
	Depth  int
	Vector int
	// Timestamps asks for Completion.DeviceTime, if the device has a clock.
	Timestamps bool
	// Overflow, on shared memory, takes a message of n bytes that is longer than its
	// receive. Poll calls it, and puts the message in the space that it returns, if that
	// is long enough. The receive completes, untouched.
	Overflow func(n int) ([]byte, Overflow)
}

// A CQ is a completion queue with a channel of its own.
type CQ interface {
	CreateSRQ(depth int) (SRQ, error)
	CreateQP(QPConfig) (QP, error)

	// Poll fills a prefix of dst, and returns its length. An error means that
	// the queue is ruined.
	Poll(dst []Completion) (int, error)

	// Arm makes FD readable at the next completion. It ignores those already
	// there, so poll once more after it. Arming twice is cheap.
	Arm() error
	// Disarm says that the caller is polling again. It is only a hint.
	Disarm()
	// FD may become readable at any time, and then stays so until Acknowledge.
	FD() int
	Acknowledge()

	// Close is called after its queue pairs and SRQ are closed.
	Close() error
}

// A Receiver is where receives are posted: a QP, or the SRQ that it uses.
type Receiver interface {
	// PostReceives returns how many it posted, which is all or comes with an
	// error.
	PostReceives([]Receive) (int, error)
}

// An SRQ is a receive queue that several queue pairs of one CQ draw on.
type SRQ interface {
	Receiver
	// Close drops the posted receives without completing them.
	Close() error
}

// QPConfig describes a reliable, connected queue pair.
type QPConfig struct {
	Port Port
	// SendDepth counts sends, READs and the requests of windows.
	SendDepth int
	// ReceiveDepth is ignored if SRQ is set.
	ReceiveDepth int
	SRQ          SRQ
	// Segments is the most in one send. Receives and READs have one.
	Segments int
	// Inline is a wish: see QP.MaxInline.
	Inline int
	// Dialler marks the end that gives out its Endpoint first, connects second
	// and sends first.
	Dialler bool
	// CM, if not nil, is the rdma_cm id that will connect the queue pair, in
	// place of QP.Connect.
	CM CMID
	// RelaxedOrdering asks for that Access on what Expose registers.
	RelaxedOrdering bool
}

// A QPNumber names a queue pair on its device. It may be used again after Close.
type QPNumber uint32

// An Endpoint is what a peer must know to connect to a queue pair.
type Endpoint struct {
	LID uint16
	QP  QPNumber
	PSN uint32
	GID GID
}

// A Route is what a queue pair connects by. A send that finds no receive is
// retried for ever, where the transport can do that.
type Route struct {
	Peer Endpoint
	MTU  int // in bytes, the same at both ends
	// Reads is how many READs may be in progress, the same in each direction.
	Reads        int
	ServiceLevel uint8
	TrafficClass uint8
}

// A QP is a queue pair. It takes receives from the start, and sends once it is
// connected.
//
// Sends complete in order, and so do READs, but count on no order between the
// two. A send keeps its place in the queue, and its segments, until its own
// completion or that of a later send has been polled.
type QP interface {
	Receiver
	Endpoint() Endpoint
	// MaxInline is the longest Send.Inline.
	MaxInline() int
	Connect(Route) error

	// PostSends returns how many it posted, which is all or comes with an error.
	PostSends([]Send) (int, error)
	// PostReads is like PostSends. Every READ is signalled.
	PostReads([]Read) (int, error)

	// Expose lets the peer READ mem, and nothing around it, until Revoke. Memory
	// need not be registered for it. It fails as Device.Register does. At most
	// SendDepth exposures exist at once, and all are revoked before Close.
	Expose(mem Memory) (Exposure, error)
	Revoke(Exposure) error
	// NewWindow allocates a type 2 memory window. It needs Limits.Windows.
	NewWindow() (Window, error)

	// Fail moves the queue pair to the error state, which flushes what is
	// posted. Nothing may be posted afterwards. With an SRQ, QPDrained follows,
	// unless the device has Limits.NoDrainEvent.
	Fail() error
	// Close destroys the queue pair. The device then touches none of its
	// memory. Completions not yet polled may or may not still appear.
	Close() error
}

// An Exposure is memory that a peer may READ.
type Exposure struct {
	Remote
	Handle uintptr // the provider's own
}

// Remote is a place in exposed memory. Adding n to Addr moves it on by n bytes.
type Remote struct {
	Addr uint64
	Key  Key
}
