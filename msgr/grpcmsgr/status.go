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

// packStatus makes the error that answers a call. Its details are the whole status, as a
// google.rpc.Status, and its code and text are for the messenger's counters and logs.
func packStatus(s *status.Status, md msgr.Metadata) *msgr.Error {
	whole := s.Proto()
	packed := &msgr.Error{Code: msgr.CodeUnknown, Text: whole.GetMessage(), Metadata: md}
	if s.Code() <= codes.Unauthenticated {
		packed.Code = msgr.Code(s.Code())
	}
	whole.Message = replaceInvalidUTF8(whole.Message)
	if proto.Size(whole) > msgr.MaxDetails {
		const note = " [cut: a status is at most 16 KiB]"
		whole.Details = nil
		whole.Message = strings.ToValidUTF8(whole.Message[:min(len(whole.Message), msgr.MaxDetails/4)], "") + note
	}
	packed.Details, _ = proto.Marshal(whole) // If that fails, the code and the text still go.
	return packed
}

// replaceInvalidUTF8 puts U+FFFD for each bad byte, as grpc-go does.
func replaceInvalidUTF8(text string) string { return string([]rune(text)) }

// unpackStatus turns the error of one of the messenger's calls into a status error. It
// also returns the metadata that came with it.
func unpackStatus(ctx context.Context, err error) (msgr.Metadata, error) {
	var whole spb.Status
	packed, isRemote := errors.AsType[*msgr.Error](err)
	if !isRemote || proto.Unmarshal(packed.Details, &whole) != nil || codes.Code(whole.GetCode()) == codes.OK {
		return nil, localStatus(ctx, err)
	}
	if _, wasRefused := packed.Metadata[notRunKey]; wasRefused {
		return nil, notRun(status.ErrorProto(&whole))
	}
	return packed.Metadata, status.ErrorProto(&whole)
}

// localStatus gives a status to an error that no gRPC handler returned.
func localStatus(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return &localError{status.FromContextError(ctx.Err()), err}
	}
	return withCode(max(codes.Code(msgr.CodeOf(err)), codes.Canceled), err)
}

func withCode(code codes.Code, cause error) error {
	return &localError{status.New(code, cause.Error()), cause}
}

// notRun marks the status error of an RPC that certainly did not run.
func notRun(err error) error {
	if errors.Is(err, msgr.ErrNotRun) {
		return err
	}
	return &localError{status.Convert(err), errors.Join(err, msgr.ErrNotRun)}
}

// A localError is a status error whose cause errors.Is and errors.As can still find.
type localError struct {
	status *status.Status
	cause  error
}

func (e *localError) GRPCStatus() *status.Status { return e.status }
func (e *localError) Error() string              { return e.status.String() }
func (e *localError) As(target any) bool         { return errors.As(e.cause, target) }

// Is hides a socket's io.EOF, which a reader would take for its stream's good end.
func (e *localError) Is(target error) bool {
	return !isEOF(target) && (errors.Is(e.cause, target) || errors.Is(e.status.Err(), target))
}

// isEOF is true of a stream's good end alone, and not of an error that wraps io.EOF.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // That is the point.
