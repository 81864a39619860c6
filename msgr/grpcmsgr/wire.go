package grpcmsgr

import (
	"encoding/binary"
	"math"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
)

// An RPC is one of the messenger's calls or streams, which brings its deadline and its
// cancel with it. Each message has its encoded value in Data. The first also has the
// method's name in Front, where the messenger's reports find it too, the client's terms in
// Middle, and its metadata.
//
//	client                              server
//	typeCall          ──→
//	                  ←──  the reply or error, with the header and the trailer
//
//	typeOpen          ──→
//	typeValue ...     ←─→  typeValue ...    The server's first has the header, unless
//	                  ←──  typeHeader       that was sent ahead of it.
//	                  ←──  an empty reply or an error, with the trailer
const (
	typeCall msgr.MessageType = insight.FirstRPC + iota
	typeOpen
	// typeOpenWithValue also carries the client's only value, which saves a round trip.
	typeOpenWithValue
	typeValue
	typeHeader
	// typeAskLimit is a call whose reply is the size of the largest value that the server takes.
	typeAskLimit msgr.MessageType = 0xff0f
)

// A value that is over its receiver's limit stays with its sender. The message has this
// Version, and the value's size for Data, and the receiver fails when it comes to read it.
const versionSizeOnly = 1

func appendSize(b []byte, size int) []byte { return binary.AppendUvarint(b, uint64(max(size, 0))) }

func cutSize(b []byte) (size int, rest []byte, err error) {
	n, length := binary.Uvarint(b)
	if length <= 0 {
		return 0, nil, status.Error(codes.Internal, "grpcmsgr: the peer sent a malformed size")
	}
	return int(min(n, math.MaxInt)), b[length:], nil
}

// terms are what a client asks of the values of one RPC. The default ones take no bytes.
type terms struct {
	maxReceive int
	codecName  string // empty for protobuf
}

var defaultTerms = terms{maxReceive: defaultMaxReceive}

func (t terms) append(b []byte) []byte {
	if t == defaultTerms {
		return b
	}
	return append(appendSize(b, t.maxReceive), t.codecName...)
}

func parseTerms(b []byte) (terms, error) {
	if len(b) == 0 {
		return defaultTerms, nil
	}
	maxReceive, rest, err := cutSize(b)
	name := string(rest)
	if err == nil && name != "" && !httpguts.ValidHeaderFieldName(name) {
		err = status.Errorf(codes.Internal, "grpcmsgr: %q is not the name of a codec", name)
	}
	return terms{maxReceive, name}, err
}

// A header and a trailer may share one message's metadata, so each key says whose it is.
const (
	headerPrefix  = "h:"
	trailerPrefix = "t:"
	// hasHeaderKey marks an answer that has the header, though that may have no values.
	hasHeaderKey = "has-header"
	// notRunKey marks the error of an RPC that was refused before any interceptor or handler.
	notRunKey = "not-run"
)

// packMetadata returns nil if there is nothing to send.
func packMetadata(header, trailer metadata.MD) msgr.Metadata {
	if len(header)+len(trailer) == 0 {
		return nil
	}
	packed := make(msgr.Metadata, len(header)+len(trailer))
	add := func(prefix string, md metadata.MD) {
		for key, values := range md {
			if !isReserved(key) {
				packed[prefix+key] = values
			}
		}
	}
	add(headerPrefix, header)
	add(trailerPrefix, trailer)
	return packed
}

// unpackMetadata returns the header or the trailer, by its prefix.
func unpackMetadata(packed msgr.Metadata, prefix string) metadata.MD {
	md := metadata.MD{}
	for key, values := range packed {
		if key, ok := strings.CutPrefix(key, prefix); ok {
			md[key] = values
		}
	}
	return md
}

func hasHeader(packed msgr.Metadata) bool { return len(packed[hasHeaderKey]) > 0 }

// checkPacked refuses a header or a trailer that HTTP/2 could not have carried.
func checkPacked(packed msgr.Metadata, prefix string) error {
	for key, values := range packed {
		if key, ok := strings.CutPrefix(key, prefix); ok && !fitsHTTP2(key, values) {
			return status.Errorf(codes.Internal, "grpcmsgr: the server's metadata %q has a character that gRPC does not allow", key)
		}
	}
	return nil
}
