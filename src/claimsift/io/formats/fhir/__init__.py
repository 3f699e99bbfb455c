"""Reading FHIR R4 Claim and ExplanationOfBenefit resources as claim lines."""
