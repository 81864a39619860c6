package grpcmsgr

import (
	"context"
	"errors"
	"io"
	"strings"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxText is the length to which the messenger cuts an error's text.
const maxText = 1 << 10

// statusOfHandler gives a handler's error the status that grpc-go would, but never OK.
func statusOfHandler(err error) *status.Status {
	s, hasStatus := status.FromError(err)
	switch {
	case !hasStatus:
		return status.FromContextError(err)
	case err != nil && s.Code() == codes.OK:
		return status.Newf(codes.Internal, "grpcmsgr: the handler failed, with an error whose code is OK: %v", err)
	}
	return s
}

// packStatus makes the error that answers a call. What its code and text cannot hold goes
// in its details, as a google.rpc.Status.
func packStatus(s *status.Status, md msgr.Metadata) *msgr.Error {
	whole := s.Proto()
	packed := &msgr.Error{Code: msgr.CodeUnknown, Text: whole.GetMessage(), Metadata: md}
	isStandard := s.Code() <= codes.Unauthenticated
	if isStandard {
		packed.Code = msgr.Code(s.Code())
	}
	// The messenger gives an empty text the code's name.
	if isStandard && len(whole.GetDetails()) == 0 && packed.Text != "" && len(packed.Text) <= maxText {
		return packed
	}
	if proto.Size(whole) > msgr.MaxDetails {
		const note = " [cut: a status is at most 16 KiB]"
		whole.Details = nil
		whole.Message = whole.Message[:min(len(whole.Message), msgr.MaxDetails/4)] + note
	}
	whole.Message = strings.ToValidUTF8(whole.Message, "?")
	packed.Details, _ = proto.Marshal(whole) // If that fails, the code and the text still go.
	return packed
}

// unpackStatus turns the error of one of the messenger's calls into a status error. It
// also returns the metadata that came with it.
func unpackStatus(ctx context.Context, err error) (msgr.Metadata, error) {
	remote, isRemote := errors.AsType[*msgr.RemoteError](err)
	if !isRemote {
		return nil, localStatus(ctx, err)
	}
	packed, hasMore := errors.AsType[*msgr.Error](err)
	if !hasMore {
		return nil, status.Error(codes.Unknown, remote.Text)
	}
	var whole spb.Status
	if proto.Unmarshal(packed.Details, &whole) == nil && codes.Code(whole.GetCode()) != codes.OK {
		return packed.Metadata, status.ErrorProto(&whole)
	}
	return packed.Metadata, status.Error(codes.Code(packed.Code), remote.Text)
}

// localStatus gives a status to an error that no handler returned.
func localStatus(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return &localError{codes.Code(msgr.CodeOf(err)), err}
}

// A localError is a status error whose cause errors.Is can still find.
type localError struct {
	code  codes.Code
	cause error
}

func (e *localError) GRPCStatus() *status.Status { return status.New(e.code, e.cause.Error()) }
func (e *localError) Error() string              { return e.GRPCStatus().String() }
func (e *localError) Unwrap() error              { return e.cause }

// isEOF is true of a stream's good end alone, and not of an error that wraps io.EOF.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // That is the point.
