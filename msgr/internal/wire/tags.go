package wire

// Each control frame knows its tag.

func (*Hello) tag() Tag              { return TagHello }
func (*AuthRequest) tag() Tag        { return TagAuthRequest }
func (*AuthBadMethod) tag() Tag      { return TagAuthBadMethod }
func (*AuthReplyMore) tag() Tag      { return TagAuthReplyMore }
func (*AuthRequestMore) tag() Tag    { return TagAuthRequestMore }
func (*AuthDone) tag() Tag           { return TagAuthDone }
func (*AuthSignature) tag() Tag      { return TagAuthSignature }
func (*CompressionRequest) tag() Tag { return TagCompressionRequest }
func (*CompressionDone) tag() Tag    { return TagCompressionDone }
func (*ClientIdent) tag() Tag        { return TagClientIdent }
func (*ServerIdent) tag() Tag        { return TagServerIdent }
func (*MissingFeatures) tag() Tag    { return TagMissingFeatures }
func (*Reconnect) tag() Tag          { return TagReconnect }
func (*Reset) tag() Tag              { return TagReset }
func (*Retry) tag() Tag              { return TagRetry }
func (*RetryGlobal) tag() Tag        { return TagRetryGlobal }
func (*ReconnectOK) tag() Tag        { return TagReconnectOK }
func (*Wait) tag() Tag               { return TagWait }
func (*Keepalive) tag() Tag          { return TagKeepalive }
func (*KeepaliveAck) tag() Tag       { return TagKeepaliveAck }
func (*Ack) tag() Tag                { return TagAck }
func (*GoingAway) tag() Tag          { return TagGoingAway }
func (*Goodbye) tag() Tag            { return TagGoodbye }

func newControl(tag Tag) Control {
	switch tag {
	case TagHello:
		return &Hello{}
	case TagAuthRequest:
		return &AuthRequest{}
	case TagAuthBadMethod:
		return &AuthBadMethod{}
	case TagAuthReplyMore:
		return &AuthReplyMore{}
	case TagAuthRequestMore:
		return &AuthRequestMore{}
	case TagAuthDone:
		return &AuthDone{}
	case TagAuthSignature:
		return &AuthSignature{}
	case TagCompressionRequest:
		return &CompressionRequest{}
	case TagCompressionDone:
		return &CompressionDone{}
	case TagClientIdent:
		return &ClientIdent{}
	case TagServerIdent:
		return &ServerIdent{}
	case TagMissingFeatures:
		return &MissingFeatures{}
	case TagReconnect:
		return &Reconnect{}
	case TagReset:
		return &Reset{}
	case TagRetry:
		return &Retry{}
	case TagRetryGlobal:
		return &RetryGlobal{}
	case TagReconnectOK:
		return &ReconnectOK{}
	case TagWait:
		return &Wait{}
	case TagKeepalive:
		return &Keepalive{}
	case TagKeepaliveAck:
		return &KeepaliveAck{}
	case TagAck:
		return &Ack{}
	case TagGoingAway:
		return &GoingAway{}
	case TagGoodbye:
		return &Goodbye{}
	default:
		return nil
	}
}
