package grpcmsgr

import (
	"bytes"
	"cmp"
	"reflect"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// An encoder is all that says how one end of an RPC turns values into bytes and back.
type encoder struct {
	codec               codec
	maxSend, maxReceive int
}

const defaultMaxReceive = 4 << 20

// defaultEncoder has gRPC's default limits.
func defaultEncoder() encoder {
	protobuf, _ := registeredCodec(grpcproto.Name)
	return encoder{codec: protobuf, maxSend: chunkpool.MaxSize, maxReceive: defaultMaxReceive}
}

// A codec is either kind of gRPC's, as the newer kind.
type codec struct {
	encoding.CodecV2
	// isStock marks grpc-go's own codec for protobuf, whose work we do ourselves, in place.
	isStock bool
}

func newCodec(c encoding.CodecV2) codec {
	t := reflect.TypeOf(c)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return codec{CodecV2: c, isStock: t.PkgPath() == "google.golang.org/grpc/encoding/proto"}
}

// registeredCodec finds a codec by its name in lower case.
func registeredCodec(name string) (_ codec, found bool) {
	if old := encoding.GetCodec(name); old != nil {
		return newCodec(oldCodec{old}), true
	}
	if c := encoding.GetCodecV2(name); c != nil {
		return newCodec(c), true
	}
	return codec{}, false
}

// An oldCodec makes an encoding.CodecV2 of an encoding.Codec.
type oldCodec struct{ encoding.Codec }

func (c oldCodec) Marshal(v any) (mem.BufferSlice, error) {
	data, err := c.Codec.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (c oldCodec) Unmarshal(data mem.BufferSlice, v any) error {
	return c.Codec.Unmarshal(data[0].ReadOnlyData(), v)
}

// sendLimit keeps within what one buffer can hold, whatever the options say.
func (e *encoder) sendLimit() int { return min(e.maxSend, chunkpool.MaxSize) }

// encode makes v the data of a draft.
func (e *encoder) encode(d *draft, v any) error {
	if m, ok := v.(proto.Message); ok && e.codec.isStock {
		size := proto.Size(m)
		if size > e.sendLimit() {
			return e.tooLargeToSend(size)
		}
		data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(d.reserve(size)[:0], m)
		if err != nil {
			return marshalError(err)
		}
		if len(data) != size {
			return status.Error(codes.Internal, "grpcmsgr: a message was changed while it was being marshalled")
		}
		return nil
	}
	data, err := e.codec.Marshal(v)
	if err != nil {
		return marshalError(err)
	}
	defer data.Free()
	if data.Len() > e.sendLimit() {
		return e.tooLargeToSend(data.Len())
	}
	data.CopyTo(d.reserve(data.Len()))
	return nil
}

func marshalError(err error) error {
	return status.Errorf(codes.Internal, "grpcmsgr: marshalling a message: %v", err)
}

func (e *encoder) tooLargeToSend(size int) error {
	return status.Errorf(codes.ResourceExhausted, "grpcmsgr: trying to send message larger than max (%d vs. %d)", size, e.sendLimit())
}

// measure returns the size that v encodes to, or zero if it does not.
func (e *encoder) measure(v any) int {
	if m, ok := v.(proto.Message); ok && e.codec.isStock {
		return proto.Size(m)
	}
	data, _ := e.codec.Marshal(v)
	defer data.Free()
	return data.Len()
}

func tooLargeToReceive(size, limit int) error {
	return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", size, limit)
}

// decode fills v, which keeps no reference to m.
func (e *encoder) decode(m *msgr.Message, v any) (err error) {
	if m.Version == versionSizeOnly {
		size, _, err := cutSize(m.Data)
		return cmp.Or(err, tooLargeToReceive(size, e.maxReceive))
	}
	if len(m.Data) > e.maxReceive {
		return tooLargeToReceive(len(m.Data), e.maxReceive)
	}
	if value, ok := v.(proto.Message); ok && e.codec.isStock {
		err = proto.Unmarshal(m.Data, value)
	} else {
		// Any other codec may keep the bytes that it is given, so it must not see the pool's.
		err = e.codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(bytes.Clone(m.Data))}, v)
	}
	if err != nil {
		return status.Errorf(codes.Internal, "grpcmsgr: unmarshalling a message: %v", err)
	}
	return nil
}
