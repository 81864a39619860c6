package wire

// A TransferID names one of the messages that are crossing a socket in fragments. It follows
// from the message's header, since each flow has only one such message at a time.
type TransferID struct {
	// From says whose flow it is in: KindCallerData or KindHandlerData for one end of the
	// call with the TID, and otherwise the message's own kind.
	From Kind
	TID  uint64
}

// TransferOf returns the id of a message's transfer.
func TransferOf(h *Header) TransferID {
	switch kind := h.Kind.Base(); {
	case !kind.InCall():
		return TransferID{kind, uint64(h.Priority)<<8 | uint64(h.Level)}
	case kind.FromCaller():
		return TransferID{KindCallerData, h.TID}
	}
	return TransferID{KindHandlerData, h.TID}
}

// Fragment returns the header of the transfer's fragments.
func (id TransferID) Fragment() Header {
	return Header{Kind: KindFragment, Type: uint16(id.From), TID: id.TID}
}

// FragmentOf undoes [TransferID.Fragment].
func FragmentOf(h *Header) TransferID { return TransferID{Kind(h.Type), h.TID} }

// Begin starts a message that travels in fragments. Each is a message frame whose data is the
// payload's next bytes. Only the last has a Seq, which is the whole message's. An empty one
// abandons the message.
type Begin struct {
	Header Header
	Lens   Lens
}

func (f *Begin) fields(c *codec) {
	var header [HeaderSize]byte
	f.Header.Put(header[:])
	c.fixed(header[:])
	f.Header.Get(&header)
	for i := range f.Lens {
		u32(c, &f.Lens[i])
	}
}

// Append encodes the frame's segment. Unlike [AppendControl], it needs no allocation.
func (f *Begin) Append(b []byte) []byte {
	c := codec{b: b}
	f.fields(&c)
	return c.b
}

// Parse undoes Append.
func (f *Begin) Parse(b []byte) error {
	c := codec{b: b, parsing: true}
	f.fields(&c)
	if c.err != nil {
		return Malformed("bad %v frame: %w", TagBegin, c.err)
	}
	return nil
}
