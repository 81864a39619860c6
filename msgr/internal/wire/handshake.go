package wire

import (
	"bytes"
	"strconv"
)

// EntityType is the kind of daemon at one end.
type EntityType uint8

// Ceph's entity types.
const (
	EntityMon    EntityType = 1
	EntityMDS    EntityType = 2
	EntityOSD    EntityType = 4
	EntityClient EntityType = 8
	EntityMgr    EntityType = 16
)

var entityNames = map[EntityType]string{EntityMon: "mon", EntityMDS: "mds", EntityOSD: "osd", EntityClient: "client", EntityMgr: "mgr"}

// String returns Ceph's word for the type.
func (t EntityType) String() string {
	if name, known := entityNames[t]; known {
		return name
	}
	return "type" + strconv.Itoa(int(t))
}

// Hello follows the banner.
type Hello struct {
	Type EntityType
	// Peer is the receiver's address as the sender sees it.
	Peer Addr
	// Offer trails the fields that Ceph reads. It is nil from a Ceph peer.
	Offer *Offer
}

func (f *Hello) fields(c *codec) {
	u8(c, &f.Type)
	addr(c, &f.Peer)
	offer(c, &f.Offer)
}

// AuthMethod numbers a way to authenticate.
type AuthMethod uint32

// Mode is how frames are protected after authentication.
type Mode uint32

// The modes.
const (
	ModeCRC    Mode = 1
	ModeSecure Mode = 2
)

func (m Mode) String() string {
	switch m {
	case ModeCRC:
		return "crc"
	case ModeSecure:
		return "secure"
	default:
		return "unknown"
	}
}

// AuthRequest starts an exchange.
type AuthRequest struct {
	Method  AuthMethod
	Modes   []Mode // by preference
	Payload []byte
}

func (f *AuthRequest) fields(c *codec) {
	u32(c, &f.Method)
	list(c, &f.Modes, u32)
	c.blob(&f.Payload)
}

// AuthBadMethod refuses a method, a mode or the credentials, and lists what the
// server would take.
type AuthBadMethod struct {
	Method  AuthMethod
	Result  int32 // a negative errno
	Methods []AuthMethod
	Modes   []Mode
}

func (f *AuthBadMethod) fields(c *codec) {
	u32(c, &f.Method)
	u32(c, &f.Result)
	list(c, &f.Methods, u32)
	list(c, &f.Modes, u32)
}

// AuthReplyMore is a server's step in an exchange.
type AuthReplyMore struct{ Payload []byte }

func (f *AuthReplyMore) fields(c *codec) { c.blob(&f.Payload) }

// AuthRequestMore is a client's step in an exchange.
type AuthRequestMore struct{ Payload []byte }

func (f *AuthRequestMore) fields(c *codec) { c.blob(&f.Payload) }

// AuthDone ends an exchange. The next frame each way is in its mode.
type AuthDone struct {
	GlobalID uint64
	Mode     Mode
	Payload  []byte
}

func (f *AuthDone) fields(c *codec) {
	u64(c, &f.GlobalID)
	u32(c, &f.Mode)
	c.blob(&f.Payload)
}

// AuthSignature is an HMAC of all that its sender has received so far.
type AuthSignature struct {
	Sum [32]byte
	// ID is our addition, or nil: the id that an acceptor's ident will give.
	ID *int64
}

func (f *AuthSignature) fields(c *codec) {
	if c.fixed(f.Sum[:]); c.parsing && bytes.HasPrefix(c.b, []byte(offerMagic)) {
		f.ID = new(int64)
	}
	if f.ID != nil {
		c.fixed([]byte(offerMagic))
		u64(c, f.ID)
	}
}

// CompressionMethod numbers a compression format.
type CompressionMethod uint32

// CompressionRequest is the client's proposal, if both banners offered compression.
type CompressionRequest struct {
	Wanted  bool
	Methods []CompressionMethod
}

func (f *CompressionRequest) fields(c *codec) {
	c.flag(&f.Wanted)
	list(c, &f.Methods, u32)
}

// CompressionDone is the server's decision.
type CompressionDone struct {
	Agreed bool
	Method CompressionMethod
}

func (f *CompressionDone) fields(c *codec) {
	c.flag(&f.Agreed)
	u32(c, &f.Method)
}
