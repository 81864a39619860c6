package wire

type (
	// A Cookie is one end's random name for a lossless session.
	Cookie uint64
	// A GlobalSeq rises with each attempt by a messenger to open a session,
	// which exposes an attempt that has been overtaken.
	GlobalSeq uint64
	// A ConnectSeq rises with each reconnect of one session.
	ConnectSeq uint64
	// Features are the application's bits.
	Features uint64
	// IdentFlags qualify an Ident.
	IdentFlags uint64
)

const (
	// FlagLossy means that the session ends at its first fault.
	FlagLossy IdentFlags = 1
	// FlagRedials is ours. In a ServerIdent it means that
	// the sender dials back when it has something to send after a fault, so
	// the other end may wait in standby.
	FlagRedials IdentFlags = 1 << 63
)

// Ident is what each end says of itself in a new session.
type Ident struct {
	Addrs               []Addr
	ID                  int64
	GlobalSeq           GlobalSeq
	Supported, Required Features
	Flags               IdentFlags
	Cookie              Cookie
}

func (f *Ident) afterAddrs(c *codec) {
	u64(c, &f.ID)
	u64(c, &f.GlobalSeq)
	u64(c, &f.Supported)
	u64(c, &f.Required)
	u64(c, &f.Flags)
	u64(c, &f.Cookie)
}

// ClientIdent asks for a new session.
type ClientIdent struct {
	Ident
	Target Addr
}

func (f *ClientIdent) fields(c *codec) {
	addrs(c, &f.Addrs)
	addr(c, &f.Target)
	f.afterAddrs(c)
}

// ServerIdent grants a new session.
type ServerIdent struct{ Ident }

func (f *ServerIdent) fields(c *codec) {
	addrs(c, &f.Addrs)
	f.afterAddrs(c)
}

// MissingFeatures refuses a client that lacks required features.
type MissingFeatures struct{ Missing Features }

func (f *MissingFeatures) fields(c *codec) { u64(c, &f.Missing) }

// Reconnect asks to resume a session.
type Reconnect struct {
	Addrs                      []Addr
	ClientCookie, ServerCookie Cookie
	GlobalSeq                  GlobalSeq
	ConnectSeq                 ConnectSeq
	Received                   Seq
}

func (f *Reconnect) fields(c *codec) {
	addrs(c, &f.Addrs)
	u64(c, &f.ClientCookie)
	u64(c, &f.ServerCookie)
	u64(c, &f.GlobalSeq)
	u64(c, &f.ConnectSeq)
	u64(c, &f.Received)
}

// Reset says that there is no such session to resume. If it is not Full, the
// sender never saw the session open.
type Reset struct{ Full bool }

func (f *Reset) fields(c *codec) { c.flag(&f.Full) }

// Retry asks for a Reconnect above this connect seq.
type Retry struct{ ConnectSeq ConnectSeq }

func (f *Retry) fields(c *codec) { u64(c, &f.ConnectSeq) }

// RetryGlobal asks for a Reconnect above this global seq.
type RetryGlobal struct{ GlobalSeq GlobalSeq }

func (f *RetryGlobal) fields(c *codec) { u64(c, &f.GlobalSeq) }

// ReconnectOK resumes a session.
type ReconnectOK struct{ Received Seq }

func (f *ReconnectOK) fields(c *codec) { u64(c, &f.Received) }

// Wait tells the loser of a race that the sender is dialling it.
type Wait struct{}

func (*Wait) fields(*codec) {}
