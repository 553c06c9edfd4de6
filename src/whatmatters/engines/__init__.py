"""What would the model predict for these rows if these columns held those values?"""
