package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tarn-store/tarn/internal/refusal"
)

// MaxSize is the most bytes that a document may have.
const MaxSize = 20 << 10

const (
	resourcePrefix  = "arn:aws:s3:::"
	principalPrefix = "arn:aws:iam::"

	currentVersion = "2012-10-17"
	oldVersion     = "2008-10-17"
)

// ParseBucket reads the policy of the named bucket. Errors are MalformedPolicy refusals.
func ParseBucket(document []byte, bucket string) (*Policy, error) {
	return parser{bucket: bucket}.parse(document)
}

// ParseIdentity reads the policy of a key, which names no principals. Errors
// are MalformedPolicy refusals.
func ParseIdentity(document []byte) (*Policy, error) {
	return parser{identity: true}.parse(document)
}

type parser struct {
	identity bool
	bucket   string
	// variables is false in the old language, where ${...} is plain text.
	variables bool
}

func (p parser) parse(document []byte) (*Policy, error) {
	policy, err := p.document(document)
	if err != nil {
		return nil, refusal.New(refusal.MalformedPolicy, "The policy is not valid: %v.", err)
	}
	return policy, nil
}

func (p parser) document(document []byte) (*Policy, error) {
	if len(document) > MaxSize {
		return nil, fmt.Errorf("it is larger than %d bytes", MaxSize)
	}
	root, err := decode(document)
	if err != nil {
		return nil, err
	}
	if err := root.checkObject("Version", "Id", "Statement"); err != nil {
		return nil, err
	}
	version, given := root.member("Version")
	if given && version.text != currentVersion && version.text != oldVersion {
		return nil, fmt.Errorf("the Version must be %q or %q", currentVersion, oldVersion)
	}
	p.variables = version.text == currentVersion

	statements, given := root.member("Statement")
	if !given || len(statements.list()) == 0 {
		return nil, errors.New("it has no Statement")
	}
	policy := new(Policy)
	for i, n := range statements.list() {
		s, err := p.statement(n)
		if err != nil {
			return nil, fmt.Errorf("statement %d: %w", i+1, err)
		}
		policy.statements = append(policy.statements, s)
		policy.public = policy.public || !p.identity && s.isPublic()
	}
	return policy, nil
}

func (p parser) statement(n node) (s statement, err error) {
	err = n.checkObject("Sid", "Effect", "Principal", "NotPrincipal", "Action", "NotAction", "Resource", "NotResource", "Condition")
	if err != nil {
		return s, err
	}
	switch effect, _ := n.member("Effect"); effect.text {
	case "Allow":
		s.effect = Allow
	case "Deny":
		s.effect = Deny
	default:
		return s, errors.New(`the Effect must be "Allow" or "Deny"`)
	}
	for _, read := range [...]func(node, *statement) error{p.principals, p.actions, p.resources, p.conditions} {
		if err := read(n, &s); err != nil {
			return s, err
		}
	}
	return s, nil
}

// either returns the one element of a pair such as Action and NotAction.
func either(n node, name string) (element node, negated bool, err error) {
	plain, hasPlain := n.member(name)
	not, hasNot := n.member("Not" + name)
	switch {
	case hasPlain == hasNot:
		return node{}, false, fmt.Errorf("it needs exactly one of %s and Not%s", name, name)
	case hasNot:
		return not, true, nil
	}
	return plain, false, nil
}

func (p parser) principals(n node, s *statement) error {
	if p.identity {
		for _, name := range [...]string{"Principal", "NotPrincipal"} {
			if _, given := n.member(name); given {
				return fmt.Errorf("the policy of a key cannot have a %s", name)
			}
		}
		s.everyone = true
		return nil
	}
	element, negated, err := either(n, "Principal")
	if err != nil {
		return err
	}
	if s.notPrincipal = negated; negated && s.effect == Allow {
		return errors.New(`NotPrincipal can only be used with "Effect": "Deny"`)
	}
	if element.text == "*" {
		s.everyone = true
		return nil
	}
	if element.checkObject("AWS", "CanonicalUser") != nil || len(element.children) == 0 {
		return fmt.Errorf(`%s must be "*" or of the form {"AWS": ["ACCOUNT"]}`, element.name)
	}
	for _, kind := range element.children {
		texts, err := kind.texts()
		if err != nil {
			return err
		}
		for _, text := range texts {
			if text == "*" {
				s.everyone = true
			} else if account, ok := accountOf(text); ok {
				s.accounts = append(s.accounts, account)
			} else {
				return fmt.Errorf(`invalid principal %q; write "*", ACCOUNT, %sACCOUNT:root or %[2]s:user/ACCOUNT`, text, principalPrefix)
			}
		}
	}
	return nil
}

// accountOf reads a principal. Tarn has no users within accounts, so a user's
// name is taken for an account's, whatever account the ARN puts it in.
func accountOf(principal string) (account string, ok bool) {
	account = principal
	if rest, isARN := strings.CutPrefix(principal, principalPrefix); isARN {
		if account, rest, _ = strings.Cut(rest, ":"); rest != "root" {
			if !strings.HasPrefix(rest, "user/") || strings.ContainsAny(rest, "*?") {
				return "", false
			}
			account = rest[strings.LastIndexByte(rest, '/')+1:]
		}
	}
	return account, account != "" && !strings.ContainsAny(account, "*?:$")
}

func (parser) actions(n node, s *statement) error {
	element, negated, err := either(n, "Action")
	if err != nil {
		return err
	}
	texts, err := element.texts()
	if err != nil {
		return err
	}
	s.notAction = negated
	for _, text := range texts {
		if !s.actions.add(text) {
			return fmt.Errorf("unknown action %q", text)
		}
	}
	return nil
}

func (p parser) resources(n node, s *statement) error {
	element, negated, err := either(n, "Resource")
	if err != nil {
		return err
	}
	texts, err := element.texts()
	if err != nil {
		return err
	}
	s.notResource = negated
	for _, text := range texts {
		path, isARN := strings.CutPrefix(text, resourcePrefix)
		if !isARN && text != "*" || path == "" {
			return fmt.Errorf("invalid resource %q; write %sBUCKET or %[2]sBUCKET/KEY", text, resourcePrefix)
		}
		if !p.identity && !reaches(path, p.bucket) {
			return fmt.Errorf("the resource %q is not in the bucket %s", text, p.bucket)
		}
		resource, err := compile(path, syntax{wildcards: true, variables: p.variables})
		if err != nil {
			return err
		}
		s.resources = append(s.resources, resource)
	}
	return nil
}

// reaches reports whether a resource could name the bucket or something in it.
// One that cannot is a slip, which in a Deny would go unnoticed.
func reaches(resource, bucket string) bool {
	name, _, _ := strings.Cut(resource, "/")
	if i := strings.IndexAny(name, "*?$"); i >= 0 {
		return strings.HasPrefix(bucket, name[:i])
	}
	return name == bucket
}

func (p parser) conditions(n node, s *statement) error {
	block, given := n.member("Condition")
	if given && block.delim != '{' {
		return errors.New("the Condition must be a JSON object")
	}
	for _, operator := range block.children {
		if operator.delim != '{' || len(operator.children) == 0 {
			return fmt.Errorf(`the condition %q must be of the form {"KEY": "VALUE"}`, operator.name)
		}
		for _, key := range operator.children {
			texts, err := key.texts()
			if err != nil {
				return err
			}
			c, err := parseCondition(operator.name, key.name, texts, p.variables)
			if err != nil {
				return err
			}
			s.conditions = append(s.conditions, c)
		}
	}
	return nil
}
