// Package policy reads and evaluates bucket and identity policies, written in
// AWS's policy language.
//
// What a policy says is either enforced or refused when it is parsed: an
// unknown element, action, operator or condition key is never skipped, since
// skipping could open what its author meant to close. The package judges one
// document alone. Package access weighs that with ownership, ACLs and scopes.
package policy

import "slices"

// Decision is what a policy says of a request.
type Decision int

// A Deny in any statement beats every Allow.
const (
	Silent Decision = iota
	Allow
	Deny
)

// Request is what a policy is asked about.
type Request struct {
	// Account is empty for an anonymous request.
	Account string
	// Action is spelt as in AWS's reference, such as "s3:GetObject".
	Action string
	// Resource is "BUCKET" or "BUCKET/KEY": an ARN without its fixed start.
	Resource string
	// Values returns the values of a condition key, or none if the request
	// lacks it. Keys are in lower case, but for the name of a tag.
	Values func(key string) []string
}

// Policy is a parsed document. It is immutable, and safe for concurrent use.
type Policy struct {
	statements []statement
	public     bool
}

type statement struct {
	effect Decision

	everyone     bool
	accounts     []string
	notPrincipal bool

	actions   actionSet
	notAction bool

	resources   []pattern
	notResource bool

	conditions []condition
}

// Evaluate returns the policy's decision.
func (p *Policy) Evaluate(r *Request) Decision {
	decision := Silent
	action := actionIndex(r.Action)
	for i := range p.statements {
		s := &p.statements[i]
		if s.effect == decision || !s.covers(r, action) {
			continue
		}
		holds, err := s.conditionsHold(r)
		if err != nil || holds && s.effect == Deny {
			return Deny
		}
		if holds {
			decision = Allow
		}
	}
	return decision
}

func (s *statement) covers(r *Request, action int) bool {
	named := s.everyone || slices.Contains(s.accounts, r.Account)
	if named == s.notPrincipal || s.actions.has(action) == s.notAction {
		return false
	}
	return slices.ContainsFunc(s.resources, func(p pattern) bool { return p.matches(r.Resource, r) }) != s.notResource
}

func (s *statement) conditionsHold(r *Request) (bool, error) {
	for i := range s.conditions {
		if holds, err := s.conditions[i].holds(r); !holds {
			return false, err
		}
	}
	return true, nil
}

// Accounts returns those that the policy names as principals, sorted.
func (p *Policy) Accounts() []string {
	var names []string
	for i := range p.statements {
		names = append(names, p.statements[i].accounts...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsPublic reports whether a bucket policy is public as AWS defines it: some
// statement allows everyone, and no condition of it ties the caller to fixed
// accounts or addresses. Deny statements are not weighed.
func (p *Policy) IsPublic() bool { return p.public }

func (s *statement) isPublic() bool {
	return s.effect == Allow && s.everyone &&
		!slices.ContainsFunc(s.conditions, func(c condition) bool { return c.fixesCaller })
}
