"""Looking back: cases on stored records that resemble confirmed cases, or one chosen record."""
